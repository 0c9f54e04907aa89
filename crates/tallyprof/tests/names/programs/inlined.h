extern volatile long sink;
#define INLINE static inline __attribute__((always_inline))

INLINE void bump(long n) {
    sink += n; // bump
}

INLINE void spin(long n) {
    do
        sink ^= n; // spin
    while (--n > sink % 1);
}

INLINE void choose(long n) {
    switch (n % 6) {
    case 0: sink += 3; break; // first case
    case 1: sink *= 5; break;
    case 2: sink ^= 7; break;
    case 3: sink >>= 1; break;
    case 4: sink = -sink; break;
    }
}
