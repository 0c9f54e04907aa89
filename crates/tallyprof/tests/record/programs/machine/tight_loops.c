// Short loops are written several times over, so they must count right whichever copy they end in.
//@[gcc !static] callgrind
//@ calls scramble 253 //@ arc mixed scramble 253
#include "case.h"

KEEP unsigned scramble(unsigned x) { return x * 2654435761u; }

KEEP unsigned plain(unsigned n) {
    unsigned x = 1;
    for (unsigned i = 0; i < n; i++) x = x * 3 + i; //@[O0] line 276
    return x;
}

KEEP unsigned mixed(unsigned n) {
    unsigned x = n;
    while (n--) x = scramble(x);
    return x;
}

KEEP unsigned forked(const volatile char *text, unsigned n) {
    static volatile unsigned vowels;
    for (unsigned i = 0; i < n; i++)
        if (text[i] == 'e') vowels++;
    return vowels;
}

KEEP unsigned two_exits(const volatile char *text, char wanted) {
    unsigned i = 0;
    while (text[i] && text[i] != wanted) i++;
    return i;
}

int main(void) {
    const char text[] = "every seventeenth element";
    unsigned sum = 0;
    REPEAT(23) sum += plain(pass) + mixed(pass) + forked(text, pass) + two_exits(text + pass, 'a' + pass);
    printf("%u\n", sum);
}
