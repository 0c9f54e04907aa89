/* 256 functions that nothing calls by name, so that in a large module each waits until it is reached. */
#define EACH_4(make, name) make(name##0) make(name##1) make(name##2) make(name##3)
#define EACH_16(make, name) EACH_4(make, name##0) EACH_4(make, name##1) EACH_4(make, name##2) EACH_4(make, name##3)
#define EACH_64(make, name) EACH_16(make, name##0) EACH_16(make, name##1) EACH_16(make, name##2) EACH_16(make, name##3)
#define EACH(make) EACH_64(make, f0) EACH_64(make, f1) EACH_64(make, f2) EACH_64(make, f3)

static long (*volatile outside)(long) = labs;
#define DEFINE(name) KEEP long name(long n) { return outside(n) * 3 + outside(-n) + __COUNTER__; }
#define LIST(name) name,
#define NAME(name) #name,
EACH(DEFINE)
static long (*const volatile many[])(long) = {EACH(LIST)};
static const char *const names[] = {EACH(NAME)};
enum { MANY = sizeof many / sizeof *many };
