// A benchmark that measures nothing once it is optimised; docs/guide.md shows why.

#include <stdio.h>

static unsigned long sum_of_squares(unsigned long n) {
    unsigned long sum = 0;
    for (unsigned long i = 0; i < n; i++)
        sum += i * i;
    return sum;
}

int main(void) {
    for (int round = 0; round < 10000; round++)
        sum_of_squares(10000);
    puts("done");
}
