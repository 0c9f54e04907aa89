/* Spins in code that it makes, and with an argument names that code as a JIT would. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    /* again: dec %rdi; jnz again; ret */
    static const unsigned char spin[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, spin, sizeof spin);
    if (argc > 1) {
        char path[64];
        sprintf(path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx %zx JS:*spin app.js:1\n", (unsigned long)code, sizeof spin);
        fclose(map);
    }
    while (clock() < CLOCKS_PER_SEC / 8)
        ((void (*)(long))code)(10000000);
    printf("%d\n", getpid());
    return 0;
}
