#include "shim/hooks/torch/epoch_length.h"

#include <algorithm>
#include <iterator>

namespace stallwatch::shim {
namespace {

// Samplers wrap one another this deep at most, which also ends a cycle.
constexpr int kDeepestNesting = 6;

struct KnownLength {
  PyObject* sampler;  // The reference is weak, since a new sampler may take a dead one's address.
  int64_t batches;
};

// The GIL guards these.
constinit KnownLength known_lengths[16] = {};
constinit size_t lengths_stored = 0;
constinit TypeObject::Length* real_loader_length = nullptr;

KnownLength* FindKnown(const Object& sampler) {
  for (KnownLength& known : known_lengths) {
    if (sampler && Object::Borrow(known.sampler).Referent().get() == sampler.get()) return &known;
  }
  return nullptr;
}

void Store(const Object& sampler, int64_t batches) {
  KnownLength* known = FindKnown(sampler);
  if (known == nullptr) {
    known = &known_lengths[lengths_stored++ % std::size(known_lengths)];
    Object::Own(std::exchange(known->sampler, sampler.WeakReference().Release()));
  }
  known->batches = batches;
}

// Walks `owner`'s references as the garbage collector does, and returns the one that `visit` selects.
Object FindReferent(const Object& owner, TypeObject::Visit* visit) {
  PyObject* found = nullptr;
  if (owner && TypeOf(owner.get()).traverse != nullptr)
    TypeOf(owner.get()).traverse(owner.get(), visit, static_cast<void*>(&found));
  return Object::Borrow(found);
}

int VisitList(PyObject* object, void* found) {
  if (object->type != py.PyList_Type && object->type != py.PyTuple_Type) return 0;
  *static_cast<PyObject**>(found) = object;
  return 1;
}

int VisitIterator(PyObject* object, void* found) {
  const PyObject* const type = object->type;
  if (type == py.PyGen_Type || type == py.PyListIter_Type || type == py.PyTupleIter_Type ||
      type == py.PyRangeIter_Type) {
    *static_cast<PyObject**>(found) = object;
    return 0;  // The search goes on, since an inner loop's iterator comes later.
  }
  const bool is_container = type == py.PyFrame_Type || type == py.PyEnum_Type || type == py.PyCell_Type;
  return is_container ? TypeOf(object).traverse(object, VisitIterator, found) : 0;
}

// The innermost iterator that a paused generator is in the middle of.
Object InnerIterator(const Object& generator) {
  return generator.HasType(py.PyGen_Type) ? FindReferent(generator, VisitIterator) : Object();
}

// Returns the length of the list or tuple behind an iterator. A loop over a tensor goes through a tuple.
int64_t ListLength(const Object& iterator) {
  const bool has_items = iterator.HasType(py.PyListIter_Type) || iterator.HasType(py.PyTupleIter_Type);
  return has_items ? FindReferent(iterator, VisitList).Size() : 0;
}

// Returns the length of the range behind an iterator, which is taken to begin at 0.
int64_t RangeLength(const Object& iterator) {
  if (!iterator.HasType(py.PyRangeIter_Type)) return 0;
  return iterator.Call("__reduce__").Item(1).Item(int64_t{0}).Attribute("stop").Integer();
}

int64_t Divide(int64_t items, int64_t size, bool drops_last) {
  if (items <= 0 || size <= 0) return 0;
  return items / size + (items % size != 0 && !drops_last ? 1 : 0);
}

// Whether the sampler uses the `__iter__` of the library's class of that name. A subclass with an `__iter__`
// of its own may give any number of indexes, so the sampler's type does not tell.
bool IteratesAs(const Object& sampler, std::string_view class_name) {
  const Object function = sampler.Type().Attribute("__iter__");
  const Object module = function.Attribute("__module__");
  const Object name = function.Attribute("__qualname__");
  return (module.Text().starts_with("torch.utils.data.") || module.Text() == "accelerate.data_loader") &&
         name.Text().starts_with(class_name) && name.Text().ends_with(".__iter__") &&
         name.Text().size() == class_name.size() + std::string_view(".__iter__").size();
}

int64_t RandomSamplerLength(const Object& sampler, const Object& iterator) {
  if (const Object wanted = sampler.Attribute("_num_samples")) return wanted.Integer();
  return sampler.Attribute("replacement").IsFalse() ? ListLength(InnerIterator(iterator)) : 0;
}

// `iterator` is what `iter(sampler)` gave.
int64_t Length(const Object& sampler, const Object& iterator, int depth) {
  if (!sampler || depth > kDeepestNesting) return 0;
  const bool drops_last = sampler.Attribute("drop_last").IsTrue();
  if (IteratesAs(sampler, "BatchSampler")) {
    const int64_t items = Length(sampler.Attribute("sampler"), InnerIterator(iterator), depth + 1);
    return Divide(items, sampler.Attribute("batch_size").Integer(), drops_last);
  }
  if (IteratesAs(sampler, "BatchSamplerShard")) {
    const int64_t batches = Length(sampler.Attribute("batch_sampler"), InnerIterator(iterator), depth + 1);
    if (sampler.Attribute("split_batches").IsTrue()) return batches;
    return Divide(batches, sampler.Attribute("num_processes").Integer(), drops_last);
  }
  if (IteratesAs(sampler, "SequentialSampler")) return RangeLength(iterator);
  if (IteratesAs(sampler, "RandomSampler")) return RandomSamplerLength(sampler, iterator);
  if (IteratesAs(sampler, "SeedableRandomSampler"))
    return RandomSamplerLength(sampler, InnerIterator(iterator));
  if (IteratesAs(sampler, "SubsetRandomSampler"))
    return std::max(sampler.Attribute("indices").Size(), ListLength(InnerIterator(iterator)));
  if (IteratesAs(sampler, "WeightedRandomSampler") || IteratesAs(sampler, "DistributedSampler"))
    return sampler.Attribute("num_samples").Integer();
  return sampler.HasType(py.PyList_Type) ? sampler.Size() : ListLength(iterator);
}

int64_t LengthOfRunningEpoch(const Object& iterator, const Object& sampler) {
  constexpr int64_t kIterableDataset = 1;
  if (iterator.Attribute("_dataset_kind").Integer() != kIterableDataset)
    return Length(sampler, iterator.Attribute("_sampler_iter"), 0);
  // The loader keeps this if the job itself asked for the length.
  return Divide(iterator.Attribute("_IterableDataset_len_called").Integer(),
                std::max<int64_t>(sampler.Attribute("batch_size").Integer(), 1),
                sampler.Attribute("drop_last").IsTrue());
}

int64_t LoaderLength(PyObject* loader) {
  const int64_t batches = real_loader_length(loader);
  if (batches <= 0) return batches;
  const Object owner = Object::Borrow(loader);
  const Object batch_sampler = owner.Attribute("batch_sampler");
  Store(batch_sampler ? Object::Borrow(batch_sampler.get()) : owner.Attribute("sampler"), batches);
  return batches;
}

}  // namespace

// The class's `__len__` stays as it is, so tracebacks and `torch.compile` see no change.
void WatchLengthOfLoaders() {
  if (real_loader_length != nullptr) return;
  const Object type = Object::Module("torch.utils.data.dataloader").Attribute("DataLoader");
  if (!type.HasType(py.PyType_Type)) return;
  TypeObject::Length** const slot = reinterpret_cast<TypeObject*>(type.get())->sequence_slots;
  if (slot != nullptr && *slot != nullptr) real_loader_length = std::exchange(*slot, LoaderLength);
}

int64_t BatchesInEpoch(const Object& iterator) {
  const Object sampler = iterator.Attribute("_index_sampler");
  if (!sampler) return 0;
  if (const int64_t batches = LengthOfRunningEpoch(iterator, sampler); batches > 0) {
    // Workers prefetch, so the sampler has let go of its indexes before the epoch's last batches.
    Store(sampler, batches);
    return batches;
  }
  const KnownLength* const known = FindKnown(sampler);
  return known != nullptr ? known->batches : 0;
}

void NoteEndOfEpoch(const Object& iterator) {
  const int64_t batches = iterator.Attribute("_num_yielded").Integer();
  if (batches > 0) Store(iterator.Attribute("_index_sampler"), batches);
}

}  // namespace stallwatch::shim
