// Prints one row of proto/cpython/layouts.h for the CPython whose headers it is compiled against.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_frame.h>
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf(".%s = %d, ", #name, (int)(value))
#define OFFSET(name, type, member) VALUE(name, offsetof(type, member))

static void PrintThread(void) {
  OFFSET(thread_previous, PyThreadState, prev);
  OFFSET(thread_next, PyThreadState, next);
#if PY_MINOR_VERSION >= 11
  OFFSET(thread_native_id, PyThreadState, native_thread_id);
#endif
#if PY_MINOR_VERSION >= 13
  OFFSET(thread_frame, PyThreadState, current_frame);
#elif PY_MINOR_VERSION >= 11
  OFFSET(thread_cframe, PyThreadState, cframe);
  OFFSET(thread_frame, _PyCFrame, current_frame);
#else
  OFFSET(thread_frame, PyThreadState, frame);
#endif
}

static void PrintFrame(void) {
#if PY_MINOR_VERSION >= 11
  OFFSET(frame_previous, _PyInterpreterFrame, previous);
#if PY_MINOR_VERSION >= 13
  OFFSET(frame_code, _PyInterpreterFrame, f_executable);
  OFFSET(frame_instruction, _PyInterpreterFrame, instr_ptr);
#else
  OFFSET(frame_code, _PyInterpreterFrame, f_code);
  OFFSET(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
  OFFSET(frame_locals, _PyInterpreterFrame, localsplus);
  OFFSET(frame_owner, _PyInterpreterFrame, owner);
  VALUE(last_python_owner, FRAME_OWNED_BY_FRAME_OBJECT);
  VALUE(frame_state, offsetof(PyCoroObject, cr_frame_state) - offsetof(PyCoroObject, cr_iframe));
#else
  OFFSET(frame_previous, PyFrameObject, f_back);
  OFFSET(frame_code, PyFrameObject, f_code);
  OFFSET(frame_instruction, PyFrameObject, f_lasti);
  OFFSET(frame_locals, PyFrameObject, f_localsplus);
#if PY_MINOR_VERSION == 10
  OFFSET(frame_state, PyFrameObject, f_state);
#endif
#endif
#if PY_MINOR_VERSION >= 10
  _Static_assert(FRAME_SUSPENDED < FRAME_EXECUTING && FRAME_EXECUTING < FRAME_CLEARED,
                 "the reader compares them");
  VALUE(executing_state, FRAME_EXECUTING);
#else
  OFFSET(frame_stack_top, PyFrameObject, f_stacktop);
#endif
}

static void PrintCode(void) {
  OFFSET(code_flags, PyCodeObject, co_flags);
  OFFSET(code_file, PyCodeObject, co_filename);
  OFFSET(code_name, PyCodeObject, co_name);
  OFFSET(code_first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION >= 10
  OFFSET(code_line_table, PyCodeObject, co_linetable);
#else
  OFFSET(code_line_table, PyCodeObject, co_lnotab);
#endif
#if PY_MINOR_VERSION >= 11
  OFFSET(code_instructions, PyCodeObject, co_code_adaptive);
#endif
}

int main(void) {
  printf("{");
  VALUE(minor_version, PY_MINOR_VERSION);
  PrintThread();
  PrintFrame();
  PrintCode();
  VALUE(ascii_text, sizeof(PyASCIIObject));
  VALUE(wide_text, sizeof(PyCompactUnicodeObject));
  OFFSET(bytes_data, PyBytesObject, ob_sval);
  OFFSET(tuple_items, PyTupleObject, ob_item);
  printf("},\n");
  return 0;
}
