#include "turns.h"
#include <stdlib.h>

pthread_mutex_t busy = PTHREAD_MUTEX_INITIALIZER, calm = PTHREAD_MUTEX_INITIALIZER, timed = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
struct shard { long size; pthread_rwlock_t lock; } shards[4];
pthread_mutex_t *on_heap;
const struct timespec far_off = {4000000000, 0};

TURNS(busy, pthread_mutex_lock(&busy), pthread_mutex_lock(&busy), pthread_mutex_unlock(&busy))
TURNS(timed, pthread_mutex_lock(&timed), pthread_mutex_timedlock(&timed, &far_off), pthread_mutex_unlock(&timed))
TURNS(heap, pthread_mutex_lock(on_heap), pthread_mutex_lock(on_heap), pthread_mutex_unlock(on_heap))
TURNS(table, pthread_rwlock_wrlock(&table), pthread_rwlock_rdlock(&table), pthread_rwlock_unlock(&table))
#define SHARD &shards[2].lock
TURNS(shard, pthread_rwlock_rdlock(SHARD), pthread_rwlock_wrlock(SHARD), pthread_rwlock_unlock(SHARD))

int main(void) {
    on_heap = calloc(1, sizeof *on_heap);
    for (int pass = 0; pass < 100000; pass++)
        pthread_mutex_lock(&calm), pthread_mutex_unlock(&calm);
    struct turns all[] = {OF(busy), OF(timed), OF(heap), OF(table), OF(shard)};
    play(all, 5);
}
