#include <stdexcept>

#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MAX3(a, b, c) MAX(MAX(a, b), c)
#define REQUIRE(condition)                         \
    do {                                           \
        if (!(condition))                          \
            throw std::runtime_error(#condition);  \
    } while (0)

template <typename T> T clamp(T value, T most) {
    if constexpr (sizeof(T) > 4)
        most *= 2;
    return value > most && most != 0 ? most : value;
}

inline int used_in_one_unit(int value) { return value ? 1 : 2; }
inline int used_nowhere(int value) { return value * 2; }
static inline int in_each_unit(int value) { return value < 0 || value > 9; }

struct Shape {
    virtual ~Shape() = default;
    virtual int area() const { return 0; }
};

int classify(int value);
