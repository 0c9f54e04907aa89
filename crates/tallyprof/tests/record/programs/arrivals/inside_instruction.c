// Generated code jumps into the middle of an instruction, whose last bytes are others. The program gets its code back.
//@ calls before 3
#include "case.h"
#include <sys/mman.h>

/* The constant holds `push $42; pop %rax; ret`. */
int hides_code(void);
__asm__(".pushsection .text; .p2align 4; .globl hides_code; .type hides_code, @function\n"
        "hides_code: mov $1, %ecx; mov $0xc3582a6a, %eax; ret\n"
        ".size hides_code, . - hides_code; .popsection");

KEEP void before(void) {}

int main(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int (*jump_to)(char *) = memcpy(page, "\xff\xe7", 2);
    char *volatile start = (char *)hides_code;
    REPEAT(3) before();
    REPEAT(3) CHECK(jump_to(start + 6) == 42);
}
