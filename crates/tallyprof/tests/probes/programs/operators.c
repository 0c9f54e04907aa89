// Calls `pair` with every pair of some awkward numbers.
#include <limits.h>
#include <math.h>

__attribute__((noipa)) void pair(long a, long b, int narrow, unsigned long wide, unsigned char byte, double x, float y) {
    __asm__ volatile("" ::"r"(a), "r"(b), "r"(narrow), "r"(wide), "r"(byte), "x"(x), "x"(y));
}

int main(void) {
    static const long integers[] = {0, 1, -1, 7, 200, -129, INT_MAX, LONG_MIN};
    static const double reals[] = {0.0, -0.0, 0.5, -0.5, 0.1, -3e9, INFINITY, NAN};
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 8; j++) pair(integers[i], integers[j], integers[j], integers[i], integers[j], reals[i], reals[j]);
}
