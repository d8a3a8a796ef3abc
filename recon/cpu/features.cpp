// Blends features. A tile lists its weights block by block, which makes each sum of kernels/features.h a matrix product a block.
#include "cpu/blend.h"
#include "cpu/buffer.h"
#include "kernels/features.h"

constexpr int MOST_VECTORS = LANES == 16 ? 4 : 2;  // across a product; four rows of them fit the registers
constexpr int TILES_PER_THREAD = 8;                // in a wave of the backward pass

// Scratch for vectors, which only grows.
class Vectors {
    Buffer<float> floats;

public:
    Floats* take(i64 count) {
        if (floats.size() < (count + 1) * LANES) floats.resize(2 * (count + 1) * LANES);
        return reinterpret_cast<Floats*>(divide_up(i64(floats.data()), sizeof(Floats)) * sizeof(Floats));
    }
};

// Calls put(i, column, Σ left(i, k)·right(k)[column]), summed over k below `depth`, for each i below ROWS and column in [column, end).
template <int ROWS, int VECTORS = MOST_VECTORS, class Left, class Right, class Put>
static RECON_FN void multiply(i64 depth, i64 column, i64 end, Left left, Right right, Put put) {
    for (; column + VECTORS <= end; column += VECTORS) {
        Floats sums[ROWS][VECTORS];
        RECON_EACH(i, ROWS) RECON_EACH(j, VECTORS) sums[i][j] = Floats{};
        for (i64 k = 0; k < depth; ++k) {
            const Floats* row = right(k) + column;
            RECON_EACH(i, ROWS) RECON_EACH(j, VECTORS) sums[i][j] += left(i, k) * row[j];
        }
        RECON_EACH(i, ROWS) RECON_EACH(j, VECTORS) put(i, column + j, sums[i][j]);
    }
    if constexpr (VECTORS > 1) multiply<ROWS, VECTORS / 2>(depth, column, end, left, right, put);
}

// One thread's work on one tile after another. A visit is one pair in one block.
class FeatureTile {
    const BlendArgs& a;
    const FeatureArgs& f;
    const i64 width;  // of a row of channels, in vectors
    Vectors weight_room, feature_room, pixel_room;
    Buffer<i32> owners;      // each visit's pair, counted from the tile's first
    i64 starts[BLOCKS + 1];  // each block's first visit
    Floats* weights;         // by visit
    Floats* features;        // (pairs, width), less the background

    // The columns of a row that may end inside a vector.
    RECON_FN Floats read(const float* row, i64 column) const {
        if ((column + 1) * LANES <= f.channels) return load(row + column * LANES);
        Floats values = {};
        std::memcpy(&values, row + column * LANES, 4 * (f.channels % LANES));
        return values;
    }

    RECON_FN void write(float* row, i64 column, Floats values) const {
        if ((column + 1) * LANES <= f.channels) return store(row + column * LANES, values);
        const Floats last = values;
        std::memcpy(row + column * LANES, &last, 4 * (f.channels % LANES));
    }

    RECON_FN void prefetch(const float* row) const {
        for (i64 channel = 0; channel < f.channels; channel += 16) __builtin_prefetch(row + channel, 0, 2);
    }

    // Where each of a block's pixels starts in the image, or -1.
    RECON_FN void find_pixels(const Tile& tile, int block, i64* offsets) const {
        RECON_EACH(lane, LANES) {
            const i64 x = tile.left + block % 8 * BLOCK_WIDTH + lane % BLOCK_WIDTH, y = tile.top + block / 8 * BLOCK_HEIGHT + lane / BLOCK_WIDTH;
            offsets[lane] = x < tile.width && y < tile.height ? (y * tile.width + x) * f.channels : -1;
        }
    }

    void list_visits(const Tile& tile, i64 first, i64 end) {
        Ints counts[BLOCKS / LANES] = {};
        for (i64 pair = first; pair < end; ++pair)
            RECON_EACH(k, BLOCKS / LANES) counts[k] -= (i32(a.masks[pair] >> k * LANES) & (1 << lane_indices())) != 0;
        i64 next[BLOCKS];
        starts[0] = 0;
        for (int block = 0; block < BLOCKS; ++block) next[block] = starts[block], starts[block + 1] = starts[block] + counts[block / LANES][block % LANES];
        if (owners.size() < starts[BLOCKS]) owners.resize(2 * starts[BLOCKS]);
        weights = weight_room.take(starts[BLOCKS] + 3), features = feature_room.take((end - first) * width);
        std::fill_n(weights + starts[BLOCKS], 3, Floats{});  // products read four visits at a time

        Block<COLOR_PLANES> blocks[BLOCKS];
        start_blocks(tile, blocks);
        const Floats min_transmittance = broadcast(a.min_transmittance);
        const auto splat_of = [&](i64 pair) { return i64(a.tiles.pairs[2 * lesser(pair, end - 1)]); };
        for (i64 pair = first; pair < end; ++pair) {
            __builtin_prefetch(f.rows + splat_of(pair + 12));
            RECON_EACH(edge, 2) __builtin_prefetch(a.tiles.splats + splat_of(pair + 6) * SPLAT_SIZE + edge * LOG_OPACITY);
            if (a.masks[lesser(pair + 6, end - 1)]) prefetch(f.table + f.rows[splat_of(pair + 6)] * f.channels);
            if (!a.masks[pair]) continue;
            const float* row = f.table + f.rows[splat_of(pair)] * f.channels;
            for (i64 column = 0; column < width; ++column) features[(pair - first) * width + column] = read(row, column) - background[column];
            const Brush<COLOR_PLANES> brush(a, splat_of(pair), tile);
            for (u64 mask = a.masks[pair]; mask; mask &= mask - 1) {
                auto& block = blocks[__builtin_ctzll(mask)];
                const i64 visit = next[__builtin_ctzll(mask)]++;
                weights[visit] = Blend<Floats, true>(brush.u(block), brush.v(block), brush.log_opacity, min_transmittance, block.transmittance).weight;
                owners[visit] = i32(pair - first);
            }
        }
    }

    // Adds to `d_features`, and then puts the visits' shades in the place of their weights. Returns Σ weight·shade.
    Floats block_backward(int block, const Floats* d_pixels, const Floats* d_channels, Floats* d_features) {
        const i64 end = starts[block + 1], width = this->width;
        Floats behind = {};
        for (i64 visit = starts[block]; visit < end; visit += 8) {
            const i64 count = lesser<i64>(8, end - visit);
            i64 rows[8];
            RECON_EACH(i, 8) rows[i] = owners[lesser(visit + i, end - 1)] * width;
            Floats* const own = weights + visit;
            const float* const table = lanes_of(*features);
            for (int half = 0; half < count; half += 4)
                multiply<4>(
                    LANES, 0, width, [&](int i, i64 pixel) { return lanes_of(own[half + i])[pixel]; }, [&](i64 pixel) { return d_pixels + pixel * width; },
                    [&](int i, i64 column, Floats sum) { if (half + i < count) d_features[rows[half + i] + column] += sum; });
            multiply<8, 1>(
                f.channels, 0, 1, [&](int i, i64 channel) { return table[rows[i] * LANES + channel]; }, [&](i64 channel) { return d_channels + channel; },
                [&](int i, i64, Floats shade) { if (i < count) behind += own[i] * shade, own[i] = shade; });
        }
        return behind;
    }

    Vectors background_room;
    Floats* const background = background_room.take(width);

public:
    explicit FeatureTile(const FeatureBlendArgs& both) : a(both.blending), f(both.features), width(divide_up(f.channels, LANES)) {
        for (i64 column = 0; column < width; ++column) background[column] = read(f.background, column);
    }

    void forward(i64 index) {
        const Tile tile(a.tiles, index);
        list_visits(tile, a.tiles.tile_starts[index], a.tile_ends[index]);
        for (int block = 0; block < BLOCKS; ++block) {
            i64 offsets[LANES];
            find_pixels(tile, block, offsets);
            const float* const own = lanes_of(weights[starts[block]]);
            const i32* const pairs = owners.data() + starts[block];
            for (int lane = 0; lane < LANES; lane += 4)
                multiply<4>(
                    starts[block + 1] - starts[block], 0, width, [&](int i, i64 visit) { return own[visit * LANES + lane + i]; },
                    [&](i64 visit) { return features + pairs[visit] * width; },
                    [&](int i, i64 column, Floats sum) { if (offsets[lane + i] >= 0) write(f.image + offsets[lane + i], column, sum + background[column]); });
        }
    }

    // `d_features` is (pairs, width), from the tile's first pair on, and is written for those that were blended.
    void backward(i64 index, Floats* d_features) {
        const i64 first = a.tiles.tile_starts[index], end = a.tile_ends[index];
        if (first == end) return;
        const Tile tile(a.tiles, index);
        list_visits(tile, first, end);
        for (i64 pair = first; pair < end; ++pair)
            if (a.masks[pair]) std::fill_n(d_features + (pair - first) * width, width, Floats{});
        Floats *const d_pixels = pixel_room.take(2 * LANES * width), *const d_channels = d_pixels + LANES * width;
        Shades shades = {};
        for (int block = 0; block < BLOCKS; ++block) {
            if (starts[block] == starts[block + 1]) continue;
            i64 offsets[LANES];
            find_pixels(tile, block, offsets);
            for (int lane = 0; lane < LANES; ++lane)
                for (i64 column = 0; column < width; ++column) d_pixels[lane * width + column] = offsets[lane] < 0 ? Floats{} : read(f.d_image + offsets[lane], column);
            find_pixels(tile, block + 1, offsets);
            for (const i64 offset : offsets)
                if (offset >= 0) prefetch(f.d_image + offset);
            for (i64 column = 0; column < width; ++column) {
                Floats square[LANES];
                RECON_EACH(lane, LANES) square[lane] = d_pixels[lane * width + column];
                transpose(square);
                RECON_EACH(channel, LANES) d_channels[column * LANES + channel] = square[channel];
            }
            shades.behind[block] = block_backward(block, d_pixels, d_channels, d_features);
            shades.next[block] = weights + starts[block];
        }
        blend_tile_backward<GEOMETRY_PLANES, true, true>(a, index, &shades);
    }
};

RECON_CPU_KERNEL(blend_features, FeatureBlendArgs) {
    share_runs(Tile::count(a.blending.tiles), 1, [&](Runs& runs) {
        FeatureTile worker(a);
        for (i64 tile, end; runs.take(tile, end);) worker.forward(tile);
    });
}

// Adds the gradients of a tile's pairs to those rows of the table that are in this slice.
static void add_up_features(const FeatureBlendArgs& a, i64 tile, const Floats* d_features, i64 slice) {
    const TileArgs& t = a.blending.tiles;
    const FeatureArgs& f = a.features;
    const i64 first = t.tile_starts[tile], end = a.blending.tile_ends[tile], width = divide_up(f.channels, LANES);
    const auto target = [&](i64 pair) {
        const bool is_own = pair < end && a.blending.masks[pair] && u32(t.pairs[2 * pair]) / 16 % u32(t.slices) == slice;
        return is_own ? f.d_table + f.rows[t.pairs[2 * pair]] * f.channels : nullptr;
    };
    for (i64 pair = first; pair < end; ++pair) {
        if (const float* ahead = target(pair + 8))
            for (i64 channel = 0; channel < f.channels; channel += 16) __builtin_prefetch(ahead + channel, 1);
        const float* sums = reinterpret_cast<const float*>(d_features + (pair - first) * width);
        if (float* row = target(pair)) {
#pragma omp simd
            for (i64 channel = 0; channel < f.channels; ++channel) row[channel] += sums[channel];
        }
    }
}

// Tiles go in waves, so that only a few hold their pairs' gradients at a time. A row adds them in the order of the tiles, so no thread count changes a bit.
RECON_CPU_KERNEL(blend_features_backward, FeatureBlendArgs) {
    const TileArgs& t = a.blending.tiles;
    const i64 tiles = Tile::count(t), wave = TILES_PER_THREAD * t.slices, width = divide_up(a.features.channels, LANES);
    clear_slots(a.blending);
    Vectors room;
    for (i64 first = 0; first < tiles; first += wave) {
        const i64 count = lesser(wave, tiles - first);
        const i32* starts = t.tile_starts + first;
        Floats* const d_features = room.take((starts[count] - starts[0]) * width);
        const auto of_tile = [&](i64 i) { return d_features + (starts[i] - starts[0]) * width; };
        share_runs(count, 1, [&](Runs& runs) {
            FeatureTile worker(a);
            for (i64 i, end; runs.take(i, end);) worker.backward(first + i, of_tile(i));
        });
        parallel_for(t.slices, 1, [&](i64 slice, i64) {
            for (i64 i = 0; i < count; ++i) add_up_features(a, first + i, of_tile(i), slice);
        });
    }
    parallel_for(t.count, 1024, [&](i64 begin, i64 end) { add_up_pairs<MOMENTS>(a.blending, begin, end); });
}
