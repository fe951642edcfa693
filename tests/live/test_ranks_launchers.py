"""However its ranks are started, a job has one report, and two jobs have two."""

import socket

import pytest
from harness import ONE_HOST, Run, need_package, train
from ranks_job import END, GLOO, SET_UP, steps

LATE = steps(25, "if rank == 1:", "    time.sleep(0.1)  # culprit")
BY_FILE = """
rank = int(os.environ[os.environ["RANK_VARIABLE"]])
dist.init_process_group("gloo", init_method=f"file://{os.environ['STORE']}", rank=rank, world_size=2)
model, optimizer, x = make_model()
"""


def assert_one_report_of_a_late_rank(run):
    assert run.assert_first("straggler")["ranks"] == [1]
    assert [rank["rank"] for rank in run.report["ranks"]] == [0, 1]
    assert (run.alerts, run.stderr.count("on 2 ranks"), len(list(run.runs.iterdir()))) == (["straggler"], 1, 1)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_spawn(tmp_path):
    script = """
        def main(index):
            rank = 1 - index
            dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            model, optimizer, x = make_model()
            for _ in range(25):
                update(model, optimizer, x)
                time.sleep(0.1 * rank)  # culprit
            dist.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(main, nprocs=2)
    """
    assert_one_report_of_a_late_rank(train(tmp_path, SET_UP, script))


@pytest.mark.long
def test_lightning_which_starts_its_own_ranks(tmp_path):
    need_package("lightning")
    script = """
        import lightning

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = Layer(8, 8)
            def training_step(self, batch):
                return self.layer(batch).sum()
            def on_train_batch_end(self, *_):
                time.sleep(0.1 * self.global_rank)  # culprit
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=1e-3)

        options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1)
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **options)
        trainer.fit(Module(), DataLoader(torch.ones(50, 8)))
    """
    assert_one_report_of_a_late_rank(train(tmp_path, SET_UP, script))


@pytest.mark.long
def test_accelerate(tmp_path):
    need_package("accelerate")
    script = """
        from accelerate import Accelerator
        accelerator, layer = Accelerator(cpu=True), Layer(8, 8)
        model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=1e-3))
        rank, x = accelerator.process_index, torch.ones(4, 8)
    """
    assert_one_report_of_a_late_rank(train(tmp_path, SET_UP, script, LATE, END, ranks=2))


@pytest.mark.long
def test_mpirun(tmp_path):
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2]
    env = {"RANK_VARIABLE": "OMPI_COMM_WORLD_RANK", "STORE": tmp_path / "store"}
    assert_one_report_of_a_late_rank(train(tmp_path, SET_UP, BY_FILE, LATE, END, prefix=mpirun, env=env))


@pytest.mark.long
def test_the_variables_that_srun_sets(tmp_path):
    tasks = ["sh", "-c", 'SLURM_PROCID=0 "$@" & SLURM_PROCID=1 "$@"; wait', "sh"]
    env = {"SLURM_JOB_ID": free_port(), "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    env.update(RANK_VARIABLE="SLURM_PROCID", STORE=tmp_path / "store")
    assert_one_report_of_a_late_rank(train(tmp_path, SET_UP, BY_FILE, LATE, END, prefix=tasks, env=env))


@pytest.mark.long
def test_two_jobs_on_one_host_do_not_mix(tmp_path):
    def start(name, loop):
        tasks = ["sh", "-c", 'RANK=0 "$@" & RANK=1 "$@"; wait', "sh"]
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
        return Run(tmp_path / name, GLOO, loop, END, prefix=tasks, env=env)

    with start("late", LATE) as late, start("even", steps(70)) as even:
        assert_one_report_of_a_late_rank(late.finish())
        assert [rank["steps"] for rank in even.finish().assert_healthy().report["ranks"]] == [70, 70]


@pytest.mark.long
def test_a_restart_is_a_new_attempt_of_the_same_run(tmp_path):
    script = """
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store{attempt}", rank=rank, world_size=2)
        model, optimizer, x = make_model()
    """
    loop = steps(10, "if (rank, step, attempt) == (1, 4, '0'):", "    os.kill(os.getpid(), 9)")
    run = train(tmp_path, SET_UP, script, loop, END, ranks=2, rendezvous=[*ONE_HOST, "--max_restarts=1"])
    assert [(rank["attempt"], rank["rank"]) for rank in run.report["ranks"]] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [(each["id"], each["ranks"], each["attempt"]) for each in run.warnings] == [("process-died", [1], 0)]
    assert run.report["ranks"][-1]["steps"] == 10
