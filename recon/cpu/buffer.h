// In place of std::vector: kernels use the C++ library's headers, but do not link it.
#pragma once

#include <cstdlib>

#include "kernels/common.h"

// An array of plain values, which start undefined.
template <class T> class Buffer {
    T* values = nullptr;
    i64 count = 0;

public:
    Buffer() = default;
    explicit Buffer(i64 count) { resize(count); }
    Buffer(const Buffer&) = delete;
    ~Buffer() { std::free(values); }

    void resize(i64 wanted) {
        values = static_cast<T*>(std::realloc(values, sizeof(T) * (count = wanted)));
        if (!values && wanted) std::abort();
    }
    i64 size() const { return count; }
    T* data() const { return values; }
    T& operator[](i64 index) const { return values[index]; }
};
