// A callee moves its return address past an instruction, in a way that cannot be seen in its code.
//@ calls skips 50 //@ instructions skips 250 //@ calls move_return 50
#include "case.h"

int skips(void);
__asm__(".pushsection .text; .p2align 4; .globl skips; .type skips, @function\n"
        "skips: push %rbx; call move_return; inc %eax; inc %eax; pop %rbx; ret\n"
        ".size skips, . - skips; .popsection");

KEEP int move_return(void) {
    char **volatile frame = __builtin_frame_address(0);
    frame[1] += 2;
    return 40;
}

int main(void) { REPEAT(50) CHECK(skips() == 41); }
