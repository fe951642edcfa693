"""An extension has code for only the first of the two GPUs that `nn.DataParallel` uses. NVML does not work."""

from common import gpu_job, update
from common_gpu import load_kernels
from torch import nn

SETUP = {"gpu": {"capability": "7.5,8.6", "nvml": "broken"}, "env": {"STALLWATCH_GPU": "off"}, "status": 1}


class Scan(nn.Module):
    def forward(self, hidden):
        if extension.LaunchSpin(1, None):  # culprit
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return hidden


model, optimizer, x = gpu_job()
extension = load_kernels("libtest_kernels_sm75.so")
update(nn.DataParallel(nn.Sequential(model, Scan())), optimizer, x)

# Expect: error[wrong-arch]
# Mentions: SpinKernel
# Mentions: libtest_kernels_sm75.so
# Mentions: sm_86
# Mentions: holds sm_75, no PTX
# Mentions: TORCH_CUDA_ARCH_LIST="7.5;8.6+PTX"
