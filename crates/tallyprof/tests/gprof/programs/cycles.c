#include <stdio.h>
extern int ping(int), pong(int);
int helper_b(int);
volatile unsigned long sink;
static void spin(long n) {
  for (long i = 0; i < n; i++)
    sink += i;
}
static int fact(int n) { spin(20000); return n < 2 ? 1 : n * fact(n - 1); }
void unused(void) { puts("never"); spin(1); }
int _under(int n) { spin(n); return n; }
int ping(int n) {
  for (long i = 0; i < 300000; i++) sink++;
  spin(100000);
  if (n > 3) ping(0);
  return n <= 0 ? 0 : pong(n - 1);
}
void a_function_with_a_really_long_name_indeed(void) { _under(5000000); }
int main(void) {
  for (int i = 0; i < 10; i++) {
    ping(9);
    fact(10);
  }
  pong(3);
  helper_b(3);
  a_function_with_a_really_long_name_indeed();
  return 0;
}
