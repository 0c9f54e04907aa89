// Usage: openmp static|dynamic
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) void add(double *a, double *b, long n) {
#pragma omp parallel for num_threads(2)
    for (long j = 0; j < n; j++)          // static outer
        for (long i = 0; i < n; i++)      // static inner
            a[i * n + j] += b[i * n + j]; // static body
}

__attribute__((noipa)) void total(double *sums, double *b, long n) {
#pragma omp parallel num_threads(2)
    {
#pragma omp for schedule(dynamic, 64)
        for (long j = 0; j < n; j++) { // dynamic outer
            double sum = 0;
            for (long i = 0; i < n; i++) // dynamic inner
                sum += b[i * n + j];
            sums[j] = sum;
        }
    }
}

int main(int argc, char **argv) {
    long n = 350 * argc;
    double *a = calloc(n * n, sizeof *a), *b = calloc(n * n, sizeof *b);
    (argv[1][0] == 's' ? add : total)(a, b, n);
    printf("%g\n", a[5]);
}
