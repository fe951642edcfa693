"""An epoch's length is found without calling `len`, and is right or unknown."""

import pytest
from harmless import DEFINITIONS
from harness import train
from trace_file import records

# The shim describes a loader at the first batch after a rest.
HELPERS = """
from torch.utils import data

def begin(loader, batches=1):
    time.sleep(0.3)
    for _, batch in zip(range(batches), loader):
        step(batch)

class Shuffled(data.RandomSampler):
    def __iter__(self):
        yield from range(0, 80, 2)

class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(x)

    def __len__(self):
        return len(x)
"""

LOADERS = {
    "DataLoader(x, batch_size=8)": 10,
    "DataLoader(x, batch_size=7, shuffle=True)": 12,
    "DataLoader(x, batch_size=7, shuffle=True, drop_last=True)": 11,
    "DataLoader(x, batch_size=4, shuffle=True, num_workers=1, multiprocessing_context='fork')": 20,
    "DataLoader(x, batch_size=None)": 80,
    "DataLoader(x, batch_size=8, sampler=data.RandomSampler(x, True, 800))": 100,
    "DataLoader(x, batch_size=8, sampler=data.RandomSampler(x, True, int(1e100)))": 0,
    "DataLoader(x, batch_size=8, sampler=data.SubsetRandomSampler(range(24)))": 3,
    "DataLoader(x, batch_size=8, sampler=data.WeightedRandomSampler([1] * 80, 48))": 6,
    "DataLoader(x, batch_size=8, sampler=data.DistributedSampler(x, 2, 0))": 5,
    "DataLoader(x, batch_sampler=[[0], [1], [2], [3]])": 4,
}


def lengths(run) -> list:
    """In the order in which they were learned."""
    return [record.loader.batches for record in records(run) if record.HasField("loader")]


@pytest.mark.versions
def test_pytorchs_samplers_show_their_length_at_the_first_batch(tmp_path):
    run = train(tmp_path, DEFINITIONS, HELPERS, *[f"begin({loader})\n" for loader in LOADERS])
    assert lengths(run) == list(LOADERS.values())


def test_any_other_length_is_known_from_a_finished_epoch_or_from_the_jobs_own_len(tmp_path):
    script = """
        loader = DataLoader(x, batch_size=8, sampler=Shuffled(x))
        begin(loader, 100), begin(loader)
        loader = DataLoader(Stream(), batch_size=8)
        begin(loader), len(loader), begin(loader)
    """
    assert lengths(train(tmp_path, DEFINITIONS, HELPERS, script)) == [0, 5, 0, 10]


@pytest.mark.versions
def test_an_epoch_that_begins_in_the_handler_of_the_last_ones_end(tmp_path):
    script = """
        loader = DataLoader(x, batch_size=8, sampler=Shuffled(x))
        batches = iter(loader)
        for _ in range(13):
            try:
                batch = next(batches)
            except StopIteration:
                batches = iter(loader)
                batch = next(batches)
            step(batch)
    """
    assert lengths(train(tmp_path, DEFINITIONS, HELPERS, script)) == [0, 5]


@pytest.mark.versions
def test_the_jobs_own_len_of_a_loader_gives_the_length_of_any_sampler(tmp_path):
    script = """
        class Buckets:
            def __iter__(self):
                yield from ([index] for index in range(37))

            def __len__(self):
                print("asked")
                return 37

        loader = DataLoader(x, batch_sampler=Buckets())
        print(len(loader))
        begin(loader)
    """
    run = train(tmp_path, DEFINITIONS, HELPERS, script)
    assert (run.stdout, lengths(run)) == ("asked\n37\n", [37])


def test_a_sampler_at_a_dead_ones_address_does_not_get_its_length(tmp_path):
    script = """
        sampler = Shuffled(x)
        for batches in [100, 1]:
            begin(DataLoader(x, batch_size=None, sampler=sampler), batches)
        address = id(sampler)
        del sampler
        (sampler,) = [each for each in [Shuffled(x) for _ in range(100_000)] if id(each) == address]
        begin(DataLoader(x, batch_size=None, sampler=sampler))
    """
    assert lengths(train(tmp_path, DEFINITIONS, HELPERS, script)) == [0, 40, 0]


def test_accelerates_loaders_and_skipping_past_the_end_of_one(tmp_path):
    script = """
        from accelerate.data_loader import prepare_data_loader, skip_first_batches
        loader = DataLoader(x, batch_size=4, shuffle=True)
        begin(prepare_data_loader(loader, num_processes=2, process_index=0, use_seedable_sampler=True))
        begin(skip_first_batches(loader, 25))
        print("trained")
    """
    run = train(tmp_path, DEFINITIONS, HELPERS, script)
    assert (run.stdout, lengths(run)) == ("trained\n", [10])
