// Moves LANES rows of a row-major table into one vector a column, and back.
#pragma once

#include "cpu/simd.h"

// Up to LANES row numbers. Spare lanes repeat the last row; they are read but never written.
struct Rows {
    i64 index[LANES];
    int count = 0;

    void pad() {
        for (int lane = count; lane < LANES; ++lane) index[lane] = index[count - 1];
    }
};

// Calls body(rows) on groups of the rows in [begin, end) that `wanted` accepts.
template <class Wanted, class Body> RECON_FN void for_row_groups(i64 begin, i64 end, Wanted wanted, Body body) {
    while (begin < end) {
        Rows rows;
        for (; begin < end && rows.count < LANES; ++begin) {
            rows.index[rows.count] = begin;
            rows.count += wanted(begin);
        }
        if (!rows.count) return;
        rows.pad();
        body(rows);
    }
}

template <int WIDTH> RECON_FN void load_columns(const float* table, const Rows& rows, Floats* columns, i64 stride = WIDTH) {
    if constexpr (WIDTH < LANES) {
        RECON_EACH(column, WIDTH) {
            Floats values = {};
            RECON_EACH(lane, LANES) values[lane] = table[rows.index[lane] * stride + column];
            columns[column] = values;
        }
    } else {
        RECON_EACH(square, (WIDTH + LANES - 1) / LANES) {
            const int first = lesser(square * LANES, WIDTH - LANES);  // the last square overlaps
            Floats block[LANES];
            RECON_EACH(lane, LANES) block[lane] = load(table + rows.index[lane] * stride + first);
            transpose(block);
            RECON_EACH(column, LANES) columns[first + column] = block[column];
        }
    }
}

enum Write { REPLACE, ADD };

template <int WIDTH, Write MODE>
RECON_FN void write_columns(float* table, const Rows& rows, const Floats* columns, i64 stride = WIDTH) {
    if constexpr (WIDTH < LANES) {
        for (int lane = 0; lane < rows.count; ++lane) {
            float* row = table + rows.index[lane] * stride;
            RECON_EACH(column, WIDTH) row[column] = MODE == ADD ? row[column] + columns[column][lane] : columns[column][lane];
        }
    } else {
        RECON_EACH(square, (WIDTH + LANES - 1) / LANES) {
            const int first = lesser(square * LANES, WIDTH - LANES);
            Floats block[LANES];
            RECON_EACH(column, LANES)
                block[column] = MODE == ADD && first + column < square * LANES ? Floats{} : columns[first + column];
            transpose(block);
            for (int lane = 0; lane < rows.count; ++lane) {
                float* at = table + rows.index[lane] * stride + first;
                store(at, MODE == ADD ? load(at) + block[lane] : block[lane]);
            }
        }
    }
}
