// Several small filters of one window, and the formula around them, in one pass over memory.
//
//     arrays --sources, depth--> layers --early sweeps--> layers --late sweeps--> sums --results--> arrays
//                                   +------------------ early sweeps ----------------+
//
// A layer is a patch in shared memory. A separable filter has an early sweep down the columns, which others
// may share, and a late one along the rows. Any other has only an early one. As in `separable.cuh`, the first
// covers the patch's whole width, so the threads at its right end sit out the rest.
//
// The host has scaled the weights so that no sum can overflow, and says where zeros lie. So nothing needs
// repair. Extrema go the same way, without weights. Over a low volume they may march along the depth instead,
// so that each plane is loaded once.

#include "reduction.cuh"
#include "stencil.cuh"

constexpr int rows_per_thread = Config::rows_per_thread, layer_count = Config::layer_count;
constexpr int patch_rows = Config::patch_rows, pitch = threads_across * chunk;
constexpr int rounds = ceil_div(patch_rows, threads_down), depth_taps = Config::depth_taps;
constexpr int tile_rows = threads_down * rows_per_thread, tile_columns = Config::tile_columns;

using Sums = Block<Accumulator, rows_per_thread, chunk>;
using Shared = Packed<Accumulator, greatest(Config::buffer_count * patch_rows * pitch, chunk)>;

struct alignas(16) Taps {
  Accumulator gains[greatest(sum_count, 1)];  // what each sum is still to be multiplied by
  Accumulator weights[greatest(Config::weight_count, 1)];
};

DEVICE Accumulator* buffer(int number) { return shared_memory<Shared>().at + number * patch_rows * pitch; }
DEVICE int own_row() { return thread_down() * rows_per_thread; }

// A thread's columns are adjacent if it can move them as vectors. Otherwise its neighbours' are.
template <bool aligned>
DEVICE int own_column(int i = 0) {
  return aligned ? thread_across() * chunk + i : thread_across() + i * threads_across;
}

// ---- Loading ----

// A layer takes in a sample of another plane.
template <class T>
DEVICE T with_plane(int source, T layer, T weight, T sample) {
  if constexpr (!is_integer<T>) {
    if (is_added(source)) return multiply_add(weight, sample, layer);
  }
  return combine(source, layer, sample);
}

// A thread takes the same columns of every `threads_down`-th row, `batch` rows at a time. No branch lies
// between their loads and their uses, or the compiler would move each load there and wait for them in turn.
template <bool by_vectors, int batch>
DEVICE void stage_layers(const Problem& problem, const Arrays& arrays, const Taps& taps,
                         const Position& corner) {
  constexpr int places = by_vectors ? 1 : chunk;
  Position columns[places];
  bool column_is_cval[places] = {};
#pragma unroll
  for (int i = 0; i < places; ++i) {
    move_to(columns[i] = corner, corner.along[column_axis] + own_column<Config::loads_aligned>(i));
    if (!by_vectors) column_is_cval[i] = move_inside(columns[i], problem, column_axis);
  }
  const Index top = corner.along[row_axis];
  const bool rows_inside = top >= 0 && top + patch_rows <= problem.axes[row_axis].length;
#pragma unroll 1
  for (int round = 0; round < rounds; round += batch) {
    const int first = thread_down() + least(round, rounds - batch) * threads_down;
    // A thread that has no row in the last round takes its previous one again.
    const auto row_at = [&](int b) {
      const int row = first + b * threads_down;
      return patch_rows % threads_down && b == batch - 1 && row >= patch_rows ? row - threads_down : row;
    };
    Position rows[batch];
    bool row_is_cval[batch] = {};
#pragma unroll
    for (int b = 0; b < batch; ++b) rows[b].along[row_axis] = top + row_at(b);
    if (!rows_inside) {
#pragma unroll
      for (int b = 0; b < batch; ++b) row_is_cval[b] = move_inside(rows[b], problem, row_axis);
    }
    Accumulator layers[batch][greatest(layer_count, 1)][chunk];
#pragma unroll
    for (int n = 0; n < batch * chunk * layer_count; ++n)
      layers[n / chunk % batch][n / chunk / batch][n % chunk] =
          neutral(Config::layer_source(n / chunk / batch));
#pragma unroll 1
    for (int tap = 0; tap < depth_taps; ++tap) {
      Position plane = corner;
      plane.along[depth_axis] += tap;
      const bool plane_is_cval = move_inside(plane, problem, depth_axis);
      Elements<chunk> elements[batch];
#pragma unroll
      for (int n = 0; n < batch * places; ++n) {
        Position at = columns[n % places];
        at.along[depth_axis] = plane.along[depth_axis], at.along[row_axis] = rows[n / places].along[row_axis];
        if constexpr (by_vectors) {
          elements[n].template load_vectors<Config::sampled_arrays>(arrays, at);
        } else {
          elements[n / places].template load<Config::sampled_arrays>(n % places, arrays, at);
        }
      }
#pragma unroll
      for (int n = 0; n < batch * chunk; ++n) {
        const int b = n / chunk, i = n % chunk;
        const auto sources =
            elements[b].sources(i, arrays, plane_is_cval | row_is_cval[b] | column_is_cval[i % places]);
#pragma unroll
        for (int layer = 0; layer < layer_count; ++layer) {
          const int source = Config::layer_source(layer);
          const Accumulator sample = sources.at[source], weight = taps.weights[layer * depth_taps + tap];
          Accumulator& sum = layers[b][layer][i];
          sum = depth_taps == 1 ? sample : weight == 0 ? sum : with_plane(source, sum, weight, sample);
        }
      }
    }
#pragma unroll
    for (int n = 0; n < batch * layer_count; ++n) {
      const int b = n / layer_count, layer = n % layer_count;
      Accumulator* line = buffer(layer) + row_at(b) * pitch;
      Packed<Accumulator, chunk> values;
#pragma unroll
      for (int i = 0; i < chunk; ++i)
        (Config::loads_aligned ? values.at[i] : line[own_column<false>(i)]) = layers[b][layer][i];
      if (Config::loads_aligned) packed<chunk>(line + own_column<true>()) = values;
    }
  }
}

DEVICE void load(const Problem& problem, const Arrays& arrays, const Taps& taps, Position corner) {
  const Axis& across = problem.axes[column_axis];
  corner.along[depth_axis] -= problem.axes[depth_axis].left;
  corner.along[row_axis] -= problem.axes[row_axis].left;
  corner.along[column_axis] -= across.left * channels + Config::lead;
  if constexpr (Config::loads_aligned) {
    if (is_inside(corner.along[column_axis] + own_column<true>(), across.length * channels))
      return stage_layers<true, Config::load_batch>(problem, arrays, taps, corner);
  }
  stage_layers<false, Config::loads_aligned ? ceil_div(Config::load_batch, 2) : Config::load_batch>(
      problem, arrays, taps, corner);
}

// ---- Summing ----

template <int n>
DEVICE Sums sweep(const Taps& taps) {
  constexpr int shift = Config::sweep_column(n);
  using Down = Sweep<rows_per_thread, Config::sweep_rows(n)>;
  using Across = Sweep<chunk, Config::sweep_columns(n), 1, channels, shift % chunk>;
  const int corner = (own_row() + Config::sweep_row(n)) * pitch + own_column<true>() + shift / chunk * chunk;
  Sums sums = {};
  if constexpr (is_added(Config::sweep_source(n))) {
    accumulate<Down, Across, pitch, bool(Config::sweep_has_zeros(n)), Config::sweep_zero_row(n),
               Config::sweep_zero_column(n)>(sums, buffer(Config::sweep_buffer(n)) + corner,
                                             taps.weights + Config::sweep_weights(n));
  } else {
    sums = extrema<Down, Across, pitch>(buffer(Config::sweep_buffer(n)) + corner, [](auto a, auto b) {
      return combine(Config::sweep_source(n), a, b);
    });
  }
  return sums;
}

// The first sweeps give the sums, in their order. The rest are the early ones that late ones read.
DEVICE void sum(Sums (&sums)[greatest(sum_count, 1)], const Taps& taps) {
  constexpr int shared_sweeps = Config::sweep_count - sum_count;
  const auto sum_those = [&](auto late) {
    if (own_column<true>() >= tile_columns) return;
    repeat<sum_count>([&](auto n) {
      if constexpr (Config::sweep_is_late(n.value) == decltype(late)::value)
        sums[n.value] = sweep<n.value>(taps);
    });
  };
  sum_those(Constant<false>{});
  if constexpr (shared_sweeps > 0) {
    Sums columns[greatest(shared_sweeps, 1)];
    repeat<shared_sweeps>([&](auto n) {
      constexpr int own = sum_count + n.value;
      // Or another layer's samples would be loaded early, into registers that the sums need.
      if constexpr (n.value > 0 && Config::sweep_buffer(own) != Config::sweep_buffer(own - 1)) issue_loads();
      columns[n.value] = sweep<own>(taps);
    });
    __syncthreads();  // these take the layers' places
#pragma unroll
    for (int n = 0; n < shared_sweeps; ++n)
      columns[n].template write<pitch>(buffer(n) + own_row() * pitch + own_column<true>());
    __syncthreads();
    sum_those(Constant<true>{});
  }
}

// ---- Storing ----

// From adjacent columns for each thread to adjacent columns for each warp.
DEVICE void interleave(Sums (&sums)[greatest(sum_count, 1)]) {
  __syncthreads();  // the sums take the layers' places
#pragma unroll
  for (int n = 0; n < sum_count; ++n)
    sums[n].write<pitch>(buffer(n) + own_row() * pitch + own_column<true>());
  __syncthreads();
#pragma unroll
  for (int n = 0; n < sum_count; ++n)
    Sums::for_each([&](int row, int i) {
      sums[n].at[row][i] = buffer(n)[(own_row() + row) * pitch + own_column<false>(i)];
    });
}

DEVICE void store(const Sums (&sums)[greatest(sum_count, 1)], const Problem& problem, const Arrays& arrays,
                  const Taps& taps, const Position& origin) {
  constexpr bool aligned = Config::stores_aligned;
  constexpr int batch = Config::store_batch, places = aligned ? 1 : chunk;
  const int rows = results_from(problem, row_axis, origin.along[row_axis], tile_rows) - own_row(),
            columns = results_from(problem, column_axis, origin.along[column_axis], tile_columns);
  // Calls visit(row of the batch, column, position) for the results that exist, or for their vectors.
  const auto for_places = [&](int first, auto visit) {
#pragma unroll
    for (int n = 0; n < batch * places; ++n) {
      const int row = first + n / places, column = own_column<aligned>(n % places);
      Position at = origin;
      at.along[row_axis] += own_row() + row;
      move_to(at, origin.along[column_axis] + column);
      if (row < rows && column < columns) visit(n / places, n % places, at);
    }
  };
#pragma unroll
  for (int first = 0; first < rows_per_thread; first += batch) {
    Elements<chunk> elements[batch] = {};
    for_places(first, [&](int b, int i, const Position& at) {
      if constexpr (aligned) {
        elements[b].template load_vectors<Config::operand_arrays>(arrays, at);
      } else {
        elements[b].template load<Config::operand_arrays>(i, arrays, at);
      }
    });
#pragma unroll
    for (int n = 0; n < batch * chunk; ++n) {
      Accumulator own[greatest(sum_count, 1)];
#pragma unroll
      for (int each = 0; each < sum_count; ++each)
        own[each] = sums[each].at[first + n / chunk][n % chunk] *
                    (is_added(Config::sweep_source(each)) ? taps.gains[each] : 1);
      elements[n / chunk].finish(n % chunk, arrays, own);
    }
    for_places(first, [&](int b, int i, const Position& at) {
      if constexpr (aligned) {
        elements[b].template store_vectors<Config::output_arrays>(arrays, at);
      } else {
        elements[b].template store<Config::output_arrays>(i, arrays, at);
      }
    });
  }
}

// ---- Marching ----

// Joins a plane's extrema to those of the planes before. `earlier[d]` holds those of the last d + 1.
template <int count>
DEVICE void join_planes(int source, Sums& extrema, Sums (&earlier)[count]) {
  Sums::for_each([&](int row, int i) {
    const Accumulator own = extrema.at[row][i];
    extrema.at[row][i] = combine(source, earlier[count - 1].at[row][i], own);
#pragma unroll
    for (int d = count - 1; d > 0; --d)
      earlier[d].at[row][i] = combine(source, earlier[d - 1].at[row][i], own);
    earlier[0].at[row][i] = own;
  });
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    stage(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
          const __grid_constant__ Arrays arrays, const __grid_constant__ Taps taps) {
  constexpr int halo = Config::marched_taps - 1;
  const Position origin = tiling.origin(blockIdx.x);
  const int planes = halo ? results_from(problem, depth_axis, origin.along[depth_axis],
                                         tiling.axes[depth_axis].advance.value)
                          : 1;
  Sums earlier[greatest(sum_count, 1)][greatest(halo, 1)] = {};
#pragma unroll 1
  for (int plane = 0; plane < planes + halo; ++plane) {
    Position at = origin;
    at.along[depth_axis] += plane;
    Sums sums[greatest(sum_count, 1)] = {};
    if constexpr (sum_count > 0) {
      if (plane > 0) __syncthreads();  // this plane takes the last one's place
      load(problem, arrays, taps, at);
      __syncthreads();
      sum(sums, taps);
      if constexpr (!Config::stores_aligned) interleave(sums);
    }
#pragma unroll
    for (int n = 0; n < sum_count * (halo > 0); ++n)
      join_planes(Config::sweep_source(n), sums[n], earlier[n]);
    at.along[depth_axis] -= halo;
    if (plane >= halo && own_column<Config::stores_aligned>() < tile_columns)
      store(sums, problem, arrays, taps, at);
  }
}
