// Reaches code that reads a function's bytes only after that function has run.
#include "case.h"

KEEP int read_later(int n) { return n * 7 + 1; }
KEEP int reader(void) {
    int word;
    __asm__("mov read_later + 1(%%rip), %0" : "=r"(word));
    return word;
}
static void *const volatile table[] = {read_later, reader};

int main(void) {
    REPEAT(4) ((int (*)(int))table[0])(1);
    printf("%x\n", ((int (*)(void))table[1])());
    REPEAT(4) ((int (*)(int))table[0])(1);
}
