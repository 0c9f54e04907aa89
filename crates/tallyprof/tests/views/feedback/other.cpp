static volatile long seen;
thread_local long calls;
long odd;

extern "C" {
__attribute__((noinline)) static long helper(long n) {
    for (long left = n % 4; left > 0; left--)
        seen = seen + left;
    return seen;
}
}

long other_file(long n) {
    if (n % 2)
        __atomic_fetch_add(&odd, 1, __ATOMIC_SEQ_CST);
    return helper(n) + ++calls;
}

// The cases that nothing jumps to still start blocks.
long fall_through(int code) {
    switch (code) {
    case 0: seen = 1;
    case 1: other_file(3);
    case 2: seen = 5;
    case 3: seen = 7; break;
    case 4: seen = 9;
    }
    return seen;
}
