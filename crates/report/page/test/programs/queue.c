// Two locks that a thread has to wait for, one of them longer.
#include <pthread.h>
#include <unistd.h>

pthread_mutex_t till = PTHREAD_MUTEX_INITIALIZER, door = PTHREAD_MUTEX_INITIALIZER;

void *customer(void *unused) {
    pthread_mutex_lock(&door); // asks for the door
    pthread_mutex_unlock(&door);
    pthread_mutex_lock(&till); // asks for the till
    pthread_mutex_unlock(&till);
    return NULL;
}

// Sleeps on once somebody waits for the lock, which glibc marks with a 2.
void let_wait(pthread_mutex_t *lock, int microseconds) {
    while (*(volatile int *)lock != 2)
        usleep(1000);
    usleep(microseconds);
}

int main(void) {
    pthread_t thread;
    pthread_mutex_lock(&till);
    pthread_mutex_lock(&door);
    pthread_create(&thread, NULL, customer, NULL);
    let_wait(&door, 1000);
    pthread_mutex_unlock(&door);
    let_wait(&till, 300000);
    pthread_mutex_unlock(&till); // lets go of the till
    pthread_join(thread, NULL);
}
