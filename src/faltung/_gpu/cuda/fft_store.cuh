// The store step of an FFT: a transform's kept results go through the guard and the epilogue, and out.

#pragma once

#include "fft_census.cuh"
#include "fft_repair.cuh"
#include "store_tile.cuh"

template <class T>
DEVICE Accumulator as_sum(T result) {
  if constexpr (Config::exact_integer) {
    return Accumulator(rint(result));
  } else {
    return convert<Accumulator>(result);
  }
}

// Where a tile's results lie in out, or in shared memory on their way to be pooled.
template <class T>
struct Places {
  T* corner;
  Index steps[3];

  DEVICE T& operator[](int index) const { return corner[offset(index)]; }

  DEVICE T& at(int thread, int slot) const {
    if constexpr (side_stride(0) * side_stride(1) * side_stride(2) > 1)
      return (*this)[thread | slot_bits(slot)];
    return (corner +
            offset(thread))[slot_coordinate(slot, 0) * steps[0] + slot_coordinate(slot, 1) * steps[1] +
                            slot_coordinate(slot, 2) * steps[2]];
  }

  DEVICE Index offset(int thread, int slot) const {
    if constexpr (side_stride(0) * side_stride(1) * side_stride(2) > 1)
      return offset(thread | slot_bits(slot));
    return offset(thread) + offset(slot_bits(slot));
  }

 private:
  DEVICE Index offset(int index) const {
    Index offset = 0;
#pragma unroll
    for (int side = 0; side < 3; ++side) offset += coordinate(index, side) / side_stride(side) * steps[side];
    return offset;
  }
};

// Writes every kept result to `places(which tile)`, through `finish`.
template <class Held, class PlacesOf, class Finish>
DEVICE void deliver(Held&& points, const Inspection& inspection, int thread, PlacesOf places, Finish finish) {
#pragma unroll
  for (int which = 0; which < tiles_per_transform; ++which) {
    const auto target = places(which);
#pragma unroll slots_unrolled
    for (int slot = 0; slot < live_slots; ++slot) {
      Point point = points[slot];
      auto* place = &target.at(thread, slot);
      const auto result = finish(as_sum(part(point, which)));
      if (holds(inspection.kept, slot, which)) *place = result;
    }
  }
}

// The same through the merge, whose inputs for many results are all loaded before any is used. Results that
// are not kept take those of out's first, which spares the loads a branch. The whole warp must call it.
template <class Held, class PlacesOf>
DEVICE void deliver_merged(Held&& points, const Inspection& inspection, int thread, PlacesOf places,
                           Output* out, const Problem& problem, const Epilogue& epilogue) {
  constexpr int room = Config::stages_points ? 4 : Inputs::array_bytes() + sizeof(Point) <= 12 ? 32 : 16;
  constexpr int in_flight = least(room, live_slots);
#pragma unroll
  for (int which = 0; which < tiles_per_transform; ++which) {
    const auto target = places(which);
    const Index corner = target.corner - out;
#pragma unroll(Config::stages_points ? 1 : points_per_thread)
    for (int first = 0; first < live_slots; first += in_flight) {
      const auto is_kept = [&](int i) { return holds(inspection.kept, first + i, which); };
      Inputs inputs[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i)
        inputs[i] =
            Inputs::of<true>(problem, opaque(is_kept(i) ? corner + target.offset(thread, first + i) : 0));
      issue_loads();
      Output results[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        Point point = points[first + i];
        results[i] = stored(epilogue(as_sum(part(point, which))), inputs[i]);
      }
      const int again = opaque(thread);  // or the loads' offsets would be kept in registers
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        Output* place = &target.at(again, first + i);
        if (is_kept(i)) *place = results[i];
      }
    }
  }
}

// Once the results have been written: overwrites those that do not stand, or rejects the transform.
template <class Overwrite>
DEVICE void settle(const Inspection& inspection, const Findings& found, const Input* x,
                   const Problem& problem, const Weights& weights, Suspects& suspects, int most,
                   Overwrite overwrite) {
  suspects.add(inspection.without_witness(found, x, weights));
  __syncthreads();
  if (suspects.count > most) {
    inspection.reject(blockIdx.x);
  } else {
    suspects.repair(x, problem, weights, inspection, overwrite);
  }
}

DEVICE Places<Output> places_in(Output* out, const Problem& problem, const FftTile& tile) {
  return {out + offset_of<&Axis::out_step>(problem, tile.origin),
          {problem.axes[depth_axis].out_step, problem.axes[row_axis].out_step, out_column_step(problem)}};
}

// Adjacent lanes hold adjacent columns, so results go straight from registers.
template <class Held>
DEVICE void write_unpooled(Held&& points, const Inspection& inspection, int thread, Output* out,
                           const Problem& problem) {
  const Epilogue epilogue(problem, inspection.tile(0).origin);
  const auto places = [&](int which) { return places_in(out, problem, inspection.tile(which)); };
  if constexpr (Config::has_merge) {
    deliver_merged(points, inspection, thread, places, out, problem, epilogue);
  } else {
    deliver(points, inspection, thread, places, [&](Accumulator sum) { return rounded(epilogue(sum)); });
  }
}

// The store step of a transform that went through memory. The points and their energy are in that `unit`,
// times that of the weights. Sums that the guard has more to add to wait in `raw(slot, which tile)`.
template <class Raw>
DEVICE void store_or_defer(Points& points, Inspection inspection, Energy<double> energy, double weight_energy,
                           Real unit, const Census& census, int thread, const Input* x, Output* out,
                           const Problem& problem, const Weights& weights, Raw raw) {
  // Results that may overflow, as under a fill value, are inspected before they do. But an excluded sample
  // could yet bring one back.
  const bool may_overflow =
      Config::has_census && !census.any_excluded() && unit > 1 &&
      !is_finite(Real(sqrt(energy.output)) * unit * unit_of_weights(weight_energy) * 0x1p16f);
  const Real headroom = may_overflow ? 0x1p40f : 1;
  Scale scale = scale_of(energy, weight_energy, census.peak() * (1 / unit), unit, headroom);
  if (const Real both = unit * (unit_of_weights(weight_energy) / headroom); both != 1)
    scale_points(points, both, both);
  // With a unit, squares underflow only where the results do. All planes must agree on what is loud.
  scale.samples = census.peak();
  if constexpr (Config::has_census && Config::fade_exception) scale.least_of_group = census.least_of_group();
  if constexpr (!is_complex<Sample>) {
    if (census.is_nonnegative())
      for_each_slot([&](int slot, int which) {
        part(points[slot], which) = elementwise::relu(part(points[slot], which));
      });
  }
  if (!census.is_first()) inspection.kept &= census.earlier().deferred(thread);
  Findings found =
      inspection.inspect(points, scale, Config::has_census && census.tally.any_spoiled, census.is_holed());
  if (may_overflow) {
    scale_points(points, headroom, headroom);
    found.threshold *= headroom, found.sure *= headroom, found.shortfall *= headroom;
  }
  if (census.any_excluded()) {
    for_each_slot([&](int slot, int which) { raw(slot, which) = part(points[slot], which); });
  } else {
    write_unpooled(points, inspection, thread, out, problem);
  }
  const Real loud = census.may_excuse() ? found.group_floor : Real(census.peak() * Config::level_ratio);
  const Slots all_suspects = found.shortfall > 0 ? inspection.kept : found.small | found.faulty;
  // Bit masks are quicker to excuse a crowd than a search for each one's witness is.
  const int most_searched = Config::has_census && census.may_excuse() ? warp_size : every_suspect;
  const Slots pending =
      census.is_holed() ? all_suspects : inspection.without_witness(found, x, weights, loud, most_searched);
  if (Config::has_census && is_finite(scale.noise)) {
    census.defer(pending, fmax(found.threshold, found.shortfall), fmax(found.sure, found.shortfall), loud,
                 thread);
  } else {
    inspection.mark_tiles(pending);
  }
}

// What `Suspects::repair` takes, to overwrite one of those.
DEVICE auto overwriter(const Inspection& inspection, Output* out, const Problem& problem) {
  return [&inspection, &problem, out](int which, int index, Accumulator sum) {
    const FftTile tile = inspection.tile(which);
    put(problem, &places_in(out, problem, tile)[index], Epilogue(problem, tile.origin)(sum));
  };
}

// Windows span threads, so results are staged in `store_buffer`, which has room for the whole transform.
DEVICE void store_pooled(Points& points, const Inspection& inspection, const Findings& found, const Input* x,
                         Output* out, const Problem& problem, const Weights& weights, Suspects& suspects,
                         Result* store_buffer) {
  constexpr int pitch = side_size(2), tile_size = side_size(1) * pitch;
  const Epilogue epilogue(problem, inspection.tile(0).origin);
  const auto places = [&](int which) {
    return Places<Result>{store_buffer + which * tile_size, {0, pitch, 1}};
  };
  const auto finish = [&](Accumulator sum) { return Pool<>::enter(epilogue(sum)); };
  deliver(points, inspection, threadIdx.x, places, finish);
  settle(inspection, found, x, problem, weights, suspects, most_suspects,
         [&](int which, int index, Accumulator sum) { places(which)[index] = finish(sum); });
  __syncthreads();
#pragma unroll 1
  for (int which = 0; which < tiles_per_transform; ++which) {
    const FftTile tile = inspection.tile(which);
    OutputTile target(out, problem, tile.origin);
    target.rows = tile.kept[1] / row_pool;
    target.columns = tile.kept[2] / column_pool;
    store_tile_pooled<pitch>(store_buffer + which * tile_size, target);
  }
}
