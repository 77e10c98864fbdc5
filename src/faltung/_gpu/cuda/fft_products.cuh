// A transform with hardly any samples is not made. Each sample adds its products to the windows that hold it:
//
//     lanes walk the mask for samples --> each goes round the warp --> a weight and a product for each word
//
// A warp takes a *stack* of words of results, row under row or end to end along a line, and a lane one column
// of each word. Where samples crowd, or a sum overflows, the results are marked for the direct kernel.

#include "fft_walk.cuh"
#include "store.cuh"

constexpr int stack_words = Config::stack_words, stack_rows = patch_rows > 1 ? stack_words : 1,
              stack_columns = 32 * stack_words / stack_rows;

class Stack {
 public:
  DEVICE Stack(const Span& span, const Rounds& rounds, const Weights& weights, const Corner& corner)
      : span(span), rounds(rounds), corner(corner), kernel(span.kernel(weights)) {}

  // The whole warp must call these two. The first returns whether the warp's sums hold.
  DEVICE bool add_finite_samples() {
    int count = 0;
    const auto add = [&](Accumulator sample, const WeightsMet& met) {
#pragma unroll
      for (int word = 0; word < stack_words; ++word) {
        if (met.due & 1u << word) recent[word] = multiply_add(met.at[word], sample, recent[word]);
      }
      if (++count % terms_between_carries == 0) carry();
      return count <= rounds.most_products;
    };
    const bool is_complete = for_each_sample(true, add);
    carry();
    Accumulator poison = {};
#pragma unroll
    for (const Accumulator& sum : sums) poison = poison + (sum - sum);
    return is_complete && !__any_sync(full_warp_mask, !is_finite(poison));
  }

  DEVICE void add_other_samples() {
    for_each_sample(false, [&](Accumulator sample, const WeightsMet& met) {
#pragma unroll
      for (int word = 0; word < stack_words; ++word) {
        if (met.due & 1u << word && !is_zero(met.at[word]))
          sums[word] = multiply_add(met.at[word], sample, sums[word]);
      }
      return true;
    });
  }

  DEVICE void write(Output* out, const Problem& problem) const {
    const Epilogue epilogue(problem, span.tile.origin);
    const Index row_step = problem.axes[row_axis].out_step, column_step = out_column_step(problem);
    Output* plane = opaque(out + offset_of<&Axis::out_step>(problem, span.result(corner.plane, 0, 0)));
#pragma unroll
    for (int word = 0; word < stack_words; ++word) {
      Output* place =
          plane + (row(word) / side_stride(1) * row_step + column(word) / side_stride(2) * column_step);
      if (keeps(word)) put(problem, opaque(place), epilogue(sums[word]));
    }
  }

  DEVICE void mark(Notes& notes, const Tiling& tiling) const {
#pragma unroll 1
    for (int word = 0; word < stack_words; ++word) {
      if (keeps(word)) notes.mark(tiling.tile_of(span.result(corner.plane, row(word), column(word))));
    }
  }

 private:
  static constexpr int terms_between_carries = 16;

  // A sample, and how far it lies beyond the corner.
  struct Hit {
    Accumulator sample;
    int plane, row, column;
  };

  // The weights that a sample meets in this lane's windows, of the words that are `due`.
  struct WeightsMet {
    Weight at[stack_words];
    uint32 due;
  };

  const Span& span;
  const Rounds& rounds;
  const Corner& corner;
  const StoredWeight* const kernel;
  const int lane = threadIdx.x % warp_size;
  Accumulator sums[stack_words] = {}, recent[stack_words] = {};

  // Of this lane's result in a word.
  DEVICE int row(int word) const { return corner.row + word % stack_rows; }
  DEVICE int column(int word) const { return corner.column + word / stack_rows * 32 + lane; }
  DEVICE bool keeps(int word) const { return span.keeps(1, row(word)) && span.keeps(2, column(word)); }

  // What rounding keeps out of a sum stays among its recent terms, as in Kahan's summation.
  DEVICE void carry() {
#pragma unroll
    for (int word = 0; word < stack_words; ++word) {
      const Accumulator before = sums[word];
      sums[word] = before + recent[word];
      recent[word] = recent[word] - (sums[word] - before);
    }
  }

  // Calls visit(sample, its weights) for those that are `finite`, or else for the others,
  // as long as it returns true.
  template <class Visit>
  DEVICE bool for_each_sample(bool finite, Visit visit) const {
    Range box[3] = {span.reach(nonzero, 0, corner.plane), span.reach(nonzero, 1, corner.row, stack_rows),
                    span.reach(nonzero, 2, corner.column, stack_columns)};
    take_share(box, warp_size);
    Walk walk(span, rounds, nonzero, box);
#pragma unroll 1
    for (bool has_one; __any_sync(full_warp_mask, has_one = walk.advance());) {
      Hit own = {};
      if (has_one) {
        own = {span.sample(span.samples(walk.plane(), walk.row()), walk.column()),
               walk.plane() - corner.plane, walk.row() - corner.row, walk.column() - corner.column};
      }
#pragma unroll 1
      for (uint32 due = __ballot_sync(full_warp_mask, has_one && is_finite(own.sample) == finite); due;) {
        const int from = 31 - __clz(due);
        due ^= 1u << from;
        const WeightsMet met = weights_met(is_filtered(depth_axis) ? from_lane(own.plane, from) : 0,
                                           from_lane(own.row, from), from_lane(own.column, from) - lane);
        if (!visit(from_lane(own.sample, from), met)) return false;
      }
    }
    return true;
  }

  // From the tap of the first word. The words that miss the sample load too, which spares the rest a branch.
  DEVICE WeightsMet weights_met(int plane, int row, int column) const {
    const Axis &down = span.axis(1), &across = span.axis(2);
    const auto offset = [](const Axis& axis, int tap) {
      return Index(least<uint32>(tap, axis.taps - 1)) * axis.tap_step;
    };
    const StoredWeight* line =
        opaque(kernel + (plane * span.axis(0).tap_step + (stack_rows > 1 ? offset(across, column) : 0)));
    WeightsMet met;
#pragma unroll
    for (int word = 0; word < stack_words; ++word)
      met.at[word] = convert<Weight>(
          line[stack_rows > 1 ? offset(down, row - word) : offset(across, column - 32 * word)]);
    met.due = stack_rows > 1 ? bits_between(row + 1 - down.taps, row + 1) * is_inside(column, across.taps)
                             : bits_between((column - across.taps >> 5) + 1, (column >> 5) + 1);
    return met;
  }
};

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_products(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
                 const __grid_constant__ Overlap overlap, const __grid_constant__ Guard guard,
                 int64 first_transform, int64 transforms, Notes* notes) {
  const auto [x, out, weights] = Addresses(notes);
  if (!(Round(notes, guard, 0).agenda().needs & products)) return;
  const Covering& stacks = guard.rounds.stacks;
  for (uint32 number = warp_in_grid(); number < transforms * tiles_per_transform * stacks.count.value;
       number += warps_in_grid()) {
    const Corner corner(stacks, number, stack_rows, stack_columns);
    if (!Round(notes, guard, corner.tile / tiles_per_transform).is_sparse()) continue;
    const Span span(x, problem, tiling, overlap, guard, first_transform, notes, corner.tile);
    if (!span.keeps(0, corner.plane) || corner.row >= span.tile.kept[1] * side_stride(1) ||
        corner.column >= span.tile.kept[2] * side_stride(2))
      continue;
    Stack stack(span, guard.rounds, weights, corner);
    if (stack.add_finite_samples()) {
      if (span.census.tally.any_spoiled) stack.add_other_samples();
      stack.write(out, problem);
    } else {
      stack.mark(*notes, guard.direct_tiling);
    }
  }
}
