// A volume with zeros all around it.
//
// A grid is at most 65535 blocks deep and high. A larger volume takes several launches, each from its own
// `first_plane` and `first_row`.
//
// Given: taps_z, taps_y, taps_x, normalize.

constexpr float divisor = normalize ? taps_z * taps_y * taps_x : 1;

struct Volume {
  int depth, height, width;

  __device__ bool holds(int plane, int row, int column) const {
    return plane >= 0 && plane < depth && row >= 0 && row < height && column >= 0 && column < width;
  }
  __device__ int index(int plane, int row, int column) const {
    return (plane * height + row) * width + column;
  }
  __device__ float sample(const float* x, int plane, int row, int column) const {
    return holds(plane, row, column) ? x[index(plane, row, column)] : 0;
  }
};
