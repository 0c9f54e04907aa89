#include <mpi.h>
#include <stdio.h>

static volatile long sink;

__attribute__((noinline)) void step(long i) { sink += i; }

__attribute__((noinline)) void uneven(int rank) {
    for (long i = 0; i < 3000000L * (rank + 1); i++)
        step(i);
}

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    uneven(rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d\n", sum);
    return MPI_Finalize();
}
