// Gives each kernel a C entry point and a description of its parameters, both taken from its type.
#pragma once
#include <type_traits>
#include <utility>

#include "scheduler.h"

namespace emu {

// NumPy's letter for the kind of type, or 'P' for a pointer.
template <class T> constexpr int kind() {
    if (std::is_pointer_v<T>) return 'P';
    if (std::is_same_v<T, bool>) return 'b';
    if (std::is_floating_point_v<T>) return 'f';
    if (std::is_class_v<T>) return 'V';
    return std::is_unsigned_v<T> ? 'u' : 'i';
}

template <class... T> const int* describe(void (*)(T...)) {
    static const int fields[] = {sizeof...(T), (kind<T>() | int(sizeof(T)) << 8)...};
    return fields;
}

template <class T> EMU_RAW T load(void* address) {
    T value;
    memcpy((void*)&value, address, sizeof value);
    return value;
}

template <class... T, size_t... I> void call(void (*kernel)(T...), void** values, std::index_sequence<I...>) {
    kernel(load<T>(values[I])...);
}

template <class... T> void call(void (*kernel)(T...), void** values) {
    call(kernel, values, std::index_sequence_for<T...>());
}

constexpr int max_threads(int limit = MAX_THREADS, int = 0, int = 0) { return limit; }

}  // namespace emu

#define EMU_EXPORT(name, ...)                                                                    \
    EMU_API const int* emu_describe_##name() { return emu::describe(name); }                     \
    EMU_API int emu_max_threads_##name() { return emu::max_threads(__VA_ARGS__); }               \
    EMU_API const char* emu_launch_##name(void** values, const unsigned* shape, uint64_t seed) { \
        return emu::launch([](void** given) { emu::call(name, given); }, values, shape, seed);   \
    }
