// Changes its own code or tables in the way that the argument names, while another thread keeps running that code.
#include "case.h"
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <sys/mman.h>

#define RWX (PROT_READ | PROT_WRITE | PROT_EXEC)
#define PAGE_OF(address) ((void *)((uintptr_t)(address) & -4096))

KEEP int before(int n) { return n % 3 ? n + 1 : n * 2; }
KEEP int fake(int channel) { return 999; }

// Its first instruction takes five bytes, and can run anywhere.
int sensor(int channel), pick(int way);
extern void *const ways[2];
__asm__(".text\n.p2align 4\n.type sensor, @function\nsensor: .cfi_startproc\n"
        "mov $20, %eax\n lea (%rdi,%rdi,2), %edi\n add %edi, %eax\n nopl 0(%rax,%rax,1)\n nopl 0(%rax,%rax,1)\n ret\n"
        ".cfi_endproc\n.size sensor, .-sensor\n.p2align 4\n.type pick, @function\npick: .cfi_startproc\n"
        "mov %edi, %edi\n lea ways(%rip), %rax\n jmp *(%rax,%rdi,8)\n"
        "1: mov $10, %eax\n ret\n2: mov $11, %eax\n ret\n.cfi_endproc\n.size pick, .-pick\n"
        ".section .data.rel.ro\n.p2align 3\nways: .quad 1b, 2b\n.text\n");

KEEP int read_sensor(void) { return sensor(1) + 1; }

static void jump(unsigned char bytes[5], void *from, void *to) {
    int32_t distance = (char *)to - (char *)from - 5;
    bytes[0] = 0xe9;
    memcpy(bytes + 1, &distance, 4);
}

static void hook(int saves_first) {
    unsigned char saved[16];
    REPEAT(3) {
        if (saves_first) memcpy(saved, (void *)sensor, 16);
        CHECK(mprotect(PAGE_OF(sensor), 4096, RWX) == 0);
        if (!saves_first) memcpy(saved, (void *)sensor, 16);
        jump((void *)sensor, sensor, fake);
        CHECK(read_sensor() == 1000);
        memcpy((void *)sensor, saved, 16);
        CHECK(read_sensor() == 24);
    }
}

static int (*original)(int);
static __attribute__((aligned(4096))) unsigned char trampoline[4096];
KEEP int wrapper(int channel) { return original(channel) * 2; }

// As a detour library does: moves the first instruction, be that a jump, before it makes the function writable.
static void detour(void) {
    unsigned char *first = (void *)sensor;
    int32_t distance;
    memcpy(trampoline, first, 5);
    memcpy(&distance, first + 1, 4);
    if (first[0] == 0xe9) jump(trampoline, trampoline, first + 5 + distance);
    jump(trampoline + 5, trampoline + 5, first + 5);
    CHECK(mprotect(trampoline, 4096, RWX) == 0 && mprotect(PAGE_OF(sensor), 4096, RWX) == 0);
    original = (void *)trampoline;
    jump(first, first, wrapper);
    REPEAT(3) CHECK(read_sensor() == 47);
}

static void hook_through_proc(void) {
    unsigned char bytes[5];
    jump(bytes, sensor, fake);
    CHECK(pwrite(open("/proc/self/mem", O_RDWR), bytes, 5, (off_t)sensor) == 5);
    CHECK(read_sensor() == 1000);
}

static char *text;
static size_t text_size;

static int find_text(struct dl_phdr_info *module, size_t size, void *unused) {
    for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            text = PAGE_OF(module->dlpi_addr + segment->p_vaddr);
            text_size = (char *)PAGE_OF(module->dlpi_addr + segment->p_vaddr + segment->p_memsz + 4095) - text;
        }
    return 1;
}

// As for huge pages. With `from_file` the new pages are read from the program's file, and so have no patches.
static void remap(int from_file) {
    char *copy = mmap(NULL, text_size, RWX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    extern char __executable_start[];
    if (from_file) CHECK(pread(open("/proc/self/exe", O_RDONLY), copy, text_size, text - __executable_start) > 0);
    else memcpy(copy, text, text_size);
    CHECK(mremap(copy, text_size, text_size, MREMAP_MAYMOVE | MREMAP_FIXED, text) == text);
}

static volatile int is_done, has_started;

static void *keep_running(void *unused) {
    for (has_started = 1; !is_done;) CHECK(fake(pick(1)) == 999);
    return NULL;
}

int main(int argc, char **argv) {
    static const __attribute__((aligned(4096))) char greeting[4096] = "hello";
    pthread_t thread;
    dl_iterate_phdr(find_text, NULL);
    REPEAT(100) before(pass);
    pthread_create(&thread, NULL, keep_running, NULL);
    while (!has_started) usleep(1000);
    if (!strcmp(argv[1], "hook")) hook(0);
    if (!strcmp(argv[1], "saved-hook")) hook(1);
    if (!strcmp(argv[1], "detour")) detour();
    if (!strcmp(argv[1], "proc")) hook_through_proc();
    if (!strcmp(argv[1], "drop")) CHECK(madvise(text, text_size, MADV_DONTNEED) == 0);
    if (!strcmp(argv[1], "reload")) remap(1);
    if (!strcmp(argv[1], "move")) remap(0);
    if (!strcmp(argv[1], "table")) {
        CHECK(mprotect(PAGE_OF(ways), 4096, PROT_READ | PROT_WRITE) == 0);
        *(void *volatile *)ways = ways[1];
        CHECK(pick(0) == 11);
    }
    if (!strcmp(argv[1], "constant")) CHECK(mprotect((void *)greeting, 4096, PROT_READ | PROT_WRITE) == 0);
    REPEAT(50) before(pass);
    is_done = 1;
    pthread_join(thread, NULL);
}
