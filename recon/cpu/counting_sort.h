// A stable, parallel counting sort. Its result does not depend on the number of slices.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/parallel.h"

// visit(item, place) calls place(bin) once for each entry that the item makes, in a fixed order. It runs twice:
// to count, when `place` gives -1, and to fill, when it gives the entry's position.
// `histograms` is (slices, bins) of scratch; `starts`, if given, receives bins + 1 positions.
template <class Visit> void counting_sort(i64 items, i64 bins, i64 slices, i32* histograms, i32* starts, Visit visit) {
    const i64 length = greater(divide_up(items, slices), 1024LL), used = divide_up(items, length);
    parallel_for(items, length, [&](i64 begin, i64 end) {
        i32* counts = histograms + begin / length * bins;
        std::fill_n(counts, bins, 0);
        for (i64 item = begin; item < end; ++item) visit(item, [&](i64 bin) { return ++counts[bin], -1; });
    });
    i32 total = 0;
    for (i64 bin = 0; bin < bins; ++bin) {
        if (starts) starts[bin] = total;
        for (i64 slice = 0; slice < used; ++slice) total += std::exchange(histograms[slice * bins + bin], total);
    }
    if (starts) starts[bins] = total;
    parallel_for(items, length, [&](i64 begin, i64 end) {
        i32* cursors = histograms + begin / length * bins;
        for (i64 item = begin; item < end; ++item) visit(item, [&](i64 bin) { return cursors[bin]++; });
    });
}
