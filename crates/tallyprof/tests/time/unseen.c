// Time that a sampler can miss, or take for generated code. Each scene computes for 0.3 s in `hot`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

__attribute__((noipa)) void hot(void) {
    volatile double x = 1;
    for (int i = 0; i < 200000; i++)
        x = x * 1.0000001 + 1;
}

static void compute(void (*work)(void)) {
    clock_t start = clock();
    while (clock() - start < 0.3 * CLOCKS_PER_SEC)
        work();
}

static char *text;
static size_t length;

static int find_text(struct dl_phdr_info *module, size_t size, void *unused) {
    for (const ElfW(Phdr) *it = module->dlpi_phdr; it < module->dlpi_phdr + module->dlpi_phnum; it++)
        if (it->p_type == PT_LOAD && it->p_flags & PF_X) {
            size_t start = module->dlpi_addr + it->p_vaddr;
            text = (char *)(start & ~4095ul);
            length = ((start + it->p_memsz + 4095) & ~4095ul) - (size_t)text;
        }
    return 1;
}

// Moves a copy of the code to `to`.
static void move_code(const void *code, size_t size, void *to) {
    char *copy = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, code, size);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != to)
        exit(9);
}

int main(int argc, char **argv) {
    const char *scene = argv[1];
    if (!strcmp(scene, "nap"))
        return usleep(5000);
    if (!strcmp(scene, "roams")) {
        cpu_set_t set;
        for (int last = CPU_SETSIZE - 1; last >= 0; last--) {
            CPU_ZERO(&set);
            CPU_SET(last, &set);
            if (!sched_setaffinity(0, sizeof set, &set))
                break;
        }
    } else if (!strcmp(scene, "forks") && fork()) {
        return wait(0) < 0;
    } else if (!strcmp(scene, "remaps")) {
        dl_iterate_phdr(find_text, 0);
        move_code(text, length, text);
        mprotect(text, length, PROT_READ | PROT_WRITE | PROT_EXEC);
        dlopen("libm.so.6", RTLD_NOW);
    } else if (!strcmp(scene, "generates")) {
        // mov $1 << 20, %ecx; 1: dec %ecx; jnz 1b; ret
        static const unsigned char loop[] = {0xb9, 0, 0, 0x10, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
        void *place = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        move_code(loop, sizeof loop, place);
        compute(place);
        return 0;
    }
    compute(hot);
}
