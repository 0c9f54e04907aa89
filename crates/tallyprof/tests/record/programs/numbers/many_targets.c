// One call site reaches a thousand functions, and no arc is lost.
//@[O0] not-built //@[clang] not-built
//@ self-counting
#include "case.h"

#define TEN(each, prefix) each(prefix##0) each(prefix##1) each(prefix##2) each(prefix##3) each(prefix##4) \
    each(prefix##5) each(prefix##6) each(prefix##7) each(prefix##8) each(prefix##9)
#define HUNDRED(each, prefix) TEN(each, prefix##0) TEN(each, prefix##1) TEN(each, prefix##2) TEN(each, prefix##3) \
    TEN(each, prefix##4) TEN(each, prefix##5) TEN(each, prefix##6) TEN(each, prefix##7) TEN(each, prefix##8) TEN(each, prefix##9)
#define THOUSAND(each) HUNDRED(each, f0) HUNDRED(each, f1) HUNDRED(each, f2) HUNDRED(each, f3) HUNDRED(each, f4) \
    HUNDRED(each, f5) HUNDRED(each, f6) HUNDRED(each, f7) HUNDRED(each, f8) HUNDRED(each, f9)
#define DEFINE(name) void name(void); \
    __asm__(".text; .p2align 4; .type " #name ", @function; " #name ": .cfi_startproc; ret; .cfi_endproc; .size " #name ", 1");
#define LIST(name) name,
THOUSAND(DEFINE)
static void (*volatile table[])(void) = {THOUSAND(LIST)};

int main(void) {
    REPEAT(3000) table[pass % 1000]();
    REPEAT(1000) expect("arc main f%03ld 3", pass);
}
