# The script behind stallwatch_enforce_order. ROOT is the project, FOLDER one of its top folders, and ORDER the
# subfolders of that, separated by commas. Files that lie directly in FOLDER may include any subfolder.
cmake_minimum_required(VERSION 3.22)

string(REPLACE "," ";" levels "${ORDER}")
file(GLOB_RECURSE unchecked RELATIVE ${ROOT} ${ROOT}/${FOLDER}/*.cc ${ROOT}/${FOLDER}/*.h)
list(FILTER unchecked INCLUDE REGEX "^${FOLDER}/.+/")

set(earlier "")
foreach(level IN LISTS levels)
  string(REPLACE "|" ";" equals "${level}")
  foreach(subfolder IN LISTS equals)
    set(files ${unchecked})
    list(FILTER files INCLUDE REGEX "^${FOLDER}/${subfolder}/")
    list(FILTER unchecked EXCLUDE REGEX "^${FOLDER}/${subfolder}/")
    foreach(file IN LISTS files)
      file(STRINGS ${ROOT}/${file} includes REGEX "^#include \"")
      list(FILTER includes EXCLUDE REGEX "\"(proto|generated)/|\"${FOLDER}/(${earlier}${subfolder})/")
      foreach(include IN LISTS includes)
        message(SEND_ERROR "${file} has `${include}`, but may use only its own folder, proto/, and the folders "
                           "that ${FOLDER}/CMakeLists.txt lists before it")
      endforeach()
    endforeach()
  endforeach()
  string(APPEND earlier "${level}|")
endforeach()

foreach(file IN LISTS unchecked)
  message(SEND_ERROR "${file} is in a folder that has no place in the order of ${FOLDER}/CMakeLists.txt")
endforeach()
