// An image with zeros all around it.
//
// A grid is at most 65535 blocks high. A taller image takes several launches, each from its own `first_row`.

struct Image {
  int height, width;

  __device__ bool holds(int row, int column) const {
    return row >= 0 && row < height && column >= 0 && column < width;
  }
  __device__ int index(int row, int column) const { return row * width + column; }
  __device__ float sample(const float* x, int row, int column) const {
    return holds(row, column) ? x[index(row, column)] : 0;
  }
};
