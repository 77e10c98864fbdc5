"""Learns, with PyTorch, how the camera shook: the kernel that turns a sharp photograph into a blurred one.

The photograph is by Lav Varshney, released under CC0; it ships with scikit-image.
"""

import skimage
import torch

import faltung

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


class Blur(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(size, size))

    def forward(self, image):
        return faltung.convolve(image, self.weights, boundary="reflect")


sharp = torch.tensor(skimage.img_as_float32(skimage.data.camera()[100:356, 150:406]), device=device)
shake = torch.zeros(7, 7, device=device)
shake[[1, 2, 3, 3, 3, 4, 5, 5], [0, 1, 2, 3, 4, 5, 5, 6]] = 1 / 8
shaken = faltung.convolve(sharp, shake, boundary="reflect") + 0.002 * torch.randn_like(sharp)

model = Blur(7).to(device)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")


def loss():
    optimizer.zero_grad()
    error = (model(sharp) - shaken).square().sum()
    error.backward()
    return error.detach()


optimizer.step(loss)
for row in model.weights.tolist():
    print(" ".join(f"{abs(weight):.2f}" if abs(weight) > 0.01 else "   ." for weight in row))
print(f"largest error in a weight: {(model.weights - shake).abs().max():.4f}")
