#include <stdio.h>
#define INLINE static inline __attribute__((always_inline))
#define CALLED __attribute__((noinline))

volatile int size = 1000, sink;
int numbers[1000];

CALLED void note(int value) { sink = value; }

#ifdef APART
CALLED
#else
INLINE
#endif
int digits(int value) {
    int count = 1;
    while (value >= 10) {
        value /= 10;
        count++;
    }
    note(count);
    return count;
}

INLINE int scale(int value) {
    return value * 7 + (value >> 3); // vectorised
}

CALLED void scale_all(int count) {
    for (int i = 0; i < count; i++) numbers[i] = scale(numbers[i]);
}

// Both called and inlined.
INLINE void both(int value) {
    if (value % 3 == 0) note(value);
    sink += value;
}
void (*volatile through_pointer)(int) = both;

// GCC splits this in two, and inlines the test.
static int rarely(int value) {
    if (__builtin_expect(value % 100, 1)) return 0;
    for (int i = 0; i < 3; i++) fprintf(stderr, "%.0s%.0d", "", value * sink * 0);
    note(value), note(value + 1), note(value + 2), note(value + 3), note(value + 4);
    return 1;
}

CALLED int first(int count) {
    int sum = 0;
    for (int i = 0; i < count; i++) {
        sum += digits(i * 7919 % 1009); // first site
        both(i);
        sum += rarely(i);
    }
    return sum;
}

int main(void) {
    int sum = first(size);
    for (int i = 0; i < size; i++) {
        if (i % 4 == 0) sum += digits(i * 104729 % 100003); // second site
        if (i % 10 == 0) through_pointer(i);
        sum += rarely(i);
    }
    scale_all(size);
    printf("%d\n", sum);
}
