// The dynamic linker calls a library's IFUNC resolver while it relocates, before it announces the library.
//@[static] not-built //@ library libchosen.so //@ flags -L. -lchosen -Wl,-rpath,$ORIGIN -Wl,-z,now
//@ calls choose 1 //@ calls chosen_one 5
#include "case.h"

#ifdef LIBRARY
KEEP int chosen_one(void) { return 7; }
KEEP void *choose(void) { return chosen_one; }
int chosen(void) __attribute__((ifunc("choose")));
#else
int chosen(void);
int main(void) { REPEAT(5) CHECK(chosen() == 7); }
#endif
