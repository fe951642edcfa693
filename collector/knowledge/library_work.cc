#include "collector/knowledge/library_work.h"

#include <algorithm>

namespace stallwatch {
namespace {

constexpr std::string_view kShrinkImages =
    "resize the images once beforehand, or decode them smaller with `Image.draft`";
constexpr std::string_view kConvertFiles = "convert the files once beforehand to arrays that can be mapped";
constexpr std::string_view kTokenizeOnce = "tokenize the data once beforehand, with a fast tokenizer";
constexpr std::string_view kBuildOnce = "build the model once, and keep it";
constexpr std::string_view kLogLess = "log every N steps";
constexpr std::string_view kSaveLess = "save less often, and only what changes";
constexpr std::string_view kAugmentLess =
    "resize the images beforehand, or augment whole batches on the device that trains";
constexpr std::string_view kAskOnce = "fetch it once beforehand, or in a background thread";
constexpr std::string_view kComputeRarely = "compute it less often, or on whole batches with PyTorch";

// The first match counts, so a special case stands before the rest of its package.
constexpr LibraryWork kLibraryWork[] = {
    {"/PIL/JpegImagePlugin.py", "", "decoding JPEGs", kShrinkImages},
    {"/PIL/ImageFile.py", "load", "decoding images", kShrinkImages},
    {"/PIL/Image.py", "open", "opening image files", "pack the images into a few large files"},
    {"/PIL/Image.py", "resize", "resizing images", "resize the images once beforehand"},
    {"/PIL/Image.py", "save", "encoding images", "write images less often, or in another process", true},
    {"/torchvision/io/", "", "decoding images or video", "store them smaller, or decoded"},
    {"/torchvision/transforms/", "", "transforming images", kAugmentLess},
    {"/albumentations/", "", "transforming images", kAugmentLess},
    {"/skimage/", "", "processing images", "do it once beforehand"},
    {"/librosa/", "", "processing audio", "resample the audio and compute its features once beforehand"},
    {"/soundfile.py", "", "decoding audio", kConvertFiles},
    {"/transformers/tokenization_", "", "tokenizing", kTokenizeOnce},
    {"/sentencepiece/", "", "tokenizing", kTokenizeOnce},
    {"/pandas/io/", "", "reading tables with pandas", kConvertFiles},
    {"/pandas/", "", "working on tables with pandas", "convert the table to arrays once, and index those"},
    {"/h5py/", "", "reading HDF5", "open the file once in each process, and read whole chunks"},
    {"/datasets/formatting/", "", "converting rows of a data set",
     "call `with_format(\"torch\")` on the data set"},
    {"/torch_geometric/data/collate.py", "", "joining graphs into a batch",
     "batch the graphs once beforehand"},
    {"/torch/utils/data/_utils/collate.py", "", "joining samples into a batch",
     "return tensors from the data set, or index whole batches with `__getitems__`"},
    {"/matplotlib/", "", "drawing plots", "plot less often, or in another process"},
    {"/torch/utils/tensorboard/", "", "logging to TensorBoard", kLogLess},
    {"/tensorboardX/", "", "logging to TensorBoard", kLogLess},
    {"/wandb/", "", "logging to Weights & Biases", kLogLess},
    {"/mlflow/", "", "logging to MLflow", kLogLess},
    {"/logging/__init__.py", "", "logging", kLogLess, true},
    {"/tqdm/", "display", "drawing a progress bar", "update the bar less often"},
    {"/torch/nn/modules/", "reset_parameters", "building a model", kBuildOnce},
    {"/transformers/", "_init_weights", "building a model", kBuildOnce},
    {"/torch/serialization.py", "save", "saving", kSaveLess},
    {"/torch/serialization.py", "load", "loading saved tensors", "load them once, or pass `mmap=True`"},
    {"/safetensors/", "save_file", "saving", kSaveLess},
    {"/copy.py", "deepcopy", "copying with `deepcopy`", "copy once, and update the copy in place", true},
    {"/gzip.py", "", "compressing or decompressing", "keep the data uncompressed", true},
    {"/zipfile", "", "reading or writing an archive", "unpack the archive once beforehand", true},
    {"/json/decoder.py", "", "parsing JSON", "parse it once beforehand", true},
    {"/http/client.py", "", "waiting for a web request", kAskOnce, true},
    {"/urllib3/", "", "waiting for a web request", kAskOnce, true},
    {"/subprocess.py", "", "running another program", "run it less often, or in a background thread"},
    {"/sklearn/", "", "computing with scikit-learn", kComputeRarely},
    {"/scipy/", "", "computing with SciPy", kComputeRarely, true},
    {"/numpy/lib/_npyio", "", "reading or writing NumPy's files", "load them once, or pass `mmap_mode`"},
    {"/numpy/", "", "computing with NumPy", kComputeRarely, true},
};

}  // namespace

const LibraryWork* FindLibraryWork(std::string_view file, std::string_view function) {
  const auto* const found = std::ranges::find_if(kLibraryWork, [&](const LibraryWork& work) {
    return (work.function.empty() || work.function == function) &&
           file.find(work.file_part) != std::string_view::npos;
  });
  return found != std::end(kLibraryWork) ? found : nullptr;
}

}  // namespace stallwatch
