// Code made at run time calls counted code, and is replaced in place.
//@ calls callback 20 //@ arc main callback 0
#include "case.h"
#include <sys/mman.h>

KEEP int callback(int x) { return x * 2; }

int main(void) {
    // push %rbx; mov $N, %edi; call *%rsi; pop %rbx; ret
    unsigned char code[] = {0x53, 0xbf, 0, 0, 0, 0, 0xff, 0xd6, 0x5b, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REPEAT(20) {
        code[2] = pass;
        mprotect(page, 4096, PROT_READ | PROT_WRITE);
        memcpy(page, code, sizeof code);
        mprotect(page, 4096, PROT_READ | PROT_EXEC);
        CHECK(((int (*)(int, int (*)(int)))page)(0, callback) == 2 * pass);
    }
}
