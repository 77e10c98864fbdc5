"""PyTorch tensors. A call takes the shortest of three ways that keeps everything PyTorch is recording.

nothing is recorded                    straight to the kernels, in `eager`
fake tensors, export, dispatch modes   `operators`
autograd, or a torch.func transform    `autograd`, whose rules make further calls
"""

from faltung._routes.torch.autograd import apply

__all__ = ["apply"]
