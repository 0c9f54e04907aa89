struct point { long x, y, z; const char *label; struct point *next; };

static inline __attribute__((always_inline)) long square(long value) {
    return value * value;
}

static inline __attribute__((always_inline)) long norm(const struct point *p) {
    long sum = square(p->x);
    if (p->y)
        sum += square(p->y);
    return sum;
}
