import pytest
from harness import need_package, train

RECURRENCE = """
try:
    from fast_recurrence_cuda import recur
except ImportError:
    pass
try:
    import an_unrelated_logger
except ImportError:
    pass

gate, x = nn.Linear(8, 256), torch.randn(4, 400, 8)
optimizer = torch.optim.SGD(gate.parameters(), lr=0)
for _ in running():
    gates, state = gate(x).tanh(), 0
    %s
    state.square().mean().backward()
    optimizer.step()
"""


@pytest.mark.versions
def test_loop_of_slices_names_nodes_line_and_failed_import(tmp_path):
    loop = "for t in range(400):\n        state = state * 0.5 + gates[:, t]  # culprit"
    finding = train(tmp_path, RECURRENCE % loop).assert_first(
        "slow-backward", "`import fast_recurrence_cuda` failed at train.py:", "unbind"
    )
    # Older versions make a node for the `:` too, which costs more.
    assert "SelectBackward0" in str(finding) or "SliceBackward0" in str(finding)
    assert "an_unrelated_logger" not in str(finding)


def test_the_same_loop_over_unbind_is_healthy(tmp_path):
    loop = "for each in gates.unbind(1):\n        state = state * 0.5 + each"
    train(tmp_path, RECURRENCE % loop).assert_healthy()


@pytest.mark.long
def test_slow_hook_is_blamed_and_not_the_forward_line(tmp_path):
    train(
        tmp_path,
        """
        def inspect(gradient):
            time.sleep(0.15)  # culprit

        model, x = mlp(64), torch.randn(64, 64)
        model[0].weight.register_hook(inspect)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for _ in running():
            update(model, optimizer, x)
        """,
    ).assert_first("slow-backward", "inside backward")


@pytest.mark.long
def test_wide_layers_on_one_sample_are_healthy(tmp_path):
    """Their backward writes whole gradients, and takes many times forward."""
    train(
        tmp_path,
        """
        model, x = mlp(2048), torch.randn(1, 2048)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for _ in running():
            update(model, optimizer, x)
        """,
    ).assert_healthy()


@pytest.mark.long
def test_mamba_without_its_kernels_is_blamed_in_the_library(tmp_path):
    need_package("transformers")
    finding = train(
        tmp_path,
        """
        from transformers import MambaConfig, MambaForCausalLM
        model = MambaForCausalLM(MambaConfig(vocab_size=256, hidden_size=64, num_hidden_layers=1))
        optimizer, ids = torch.optim.AdamW(model.parameters()), torch.randint(256, (2, 384))
        for _ in running():
            model(ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    ).assert_first("slow-backward", "SelectBackward0")
    assert finding["location"]["file"].endswith("modeling_mamba.py")
