/* Reuses on the border between the two ways of sampling, at 40,009 accesses. Usage: edges near|fill */
static _Alignas(64) volatile char lines[20250][64], filled[41000][64];

static void touch_twice(int from, int count) {
    for (int pass = 0; pass < 2; pass++)
        for (int line = from; line < from + count; line++) lines[line][0] = 1;
}

/* From one round to the next, a line waits 39,150 accesses; but 40,500 since the first of its two touches. */
static void near(void) {
    for (int round = 0; round < 100; round++)
        for (int from = 0; from < 20250; from += 1350) touch_twice(from, 1350);
}

/* One instruction makes most of the accesses, and so makes the next reuses slow. */
static void fill(void) {
    for (int round = 0; round < 150; round++) {
        touch_twice(0, 5000);
        void *to = (void *)filled;
        long count = sizeof filled;
        __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory");
    }
}

int main(int argc, char **argv) {
    /* Uses up the accesses that are measured exactly. */
    for (int i = 0; i < 1 << 22; i++) lines[0][0] = 1;
    *argv[1] == 'n' ? near() : fill();
}
