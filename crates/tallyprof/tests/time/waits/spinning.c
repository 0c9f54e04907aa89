#include "turns.h"
#include <omp.h>

omp_lock_t cell;
pthread_spinlock_t spinner;

TURNS(cell, omp_set_lock(&cell), omp_set_lock(&cell), omp_unset_lock(&cell))
TURNS(spinner, pthread_spin_lock(&spinner), pthread_spin_lock(&spinner), pthread_spin_unlock(&spinner))
__attribute__((noinline)) void hold_tally(struct turns *turns) { _Pragma("omp critical(tally)") keep(turns); }
void round_tally(struct turns *turns) { hold_tally(turns); until(&turns->got, turns->held); }
void ask_tally(struct turns *turns) { _Pragma("omp critical(tally)") turns->seconds += now(); }

int main(int argc, char **argv) {
    omp_init_lock(&cell);
    pthread_spin_init(&spinner, 0);
    struct turns all[] = {OF(cell), OF(tally), OF(spinner)};
    play(all, argc > 1 ? 3 : 2);
}
