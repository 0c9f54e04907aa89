// `__morestack` enters a function one byte after its return address, and with gold it reads the code there.
//@ flags -fsplit-stack //@[static] not-built //@[clang] not-built
//@ also gcc -O2 -fuse-ld=gold //@ also gcc -O0 -fuse-ld=gold //@ also clang -O2 -fuse-ld=lld
//@ calls down 10001 //@ calls length 1000 //@[!clang O2 !fuse-ld=gold] calls total 1 //@[fuse-ld=gold] uncounted total
#include "case.h"

KEEP long down(int depth) {
    volatile char pad[200];
    pad[0] = 1;
    return (depth ? down(depth - 1) : 0) + pad[0];
}

KEEP long length(const char *text) { return strlen(text) + 1; }

#ifndef __clang__
KEEP void total(const char *format, ...) {
    long sum = 0;
    va_list numbers;
    va_start(numbers, format);
    REPEAT(8) sum += va_arg(numbers, int);
    va_end(numbers);
    printf(format, sum);
}
#endif

int main(void) {
    long sum = down(10000);
    REPEAT(1000) sum += length("text");
    printf("%ld\n", sum);
#ifndef __clang__
    total("%ld\n", 1, 2, 3, 4, 5, 6, 7, 8);
#endif
}
