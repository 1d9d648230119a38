// On a GPU, HIP's printf and assert send messages to the host. These definitions take the place of
// the device library's, and hand each message to the executor.
extern "C" __attribute__((device)) unsigned long archfit_begin_printing(unsigned long to);
extern "C" __attribute__((device)) unsigned long archfit_print(unsigned long to, unsigned count,
                                                               unsigned long a, unsigned long b,
                                                               unsigned long c, unsigned long d,
                                                               unsigned long e, unsigned long f,
                                                               unsigned long g, unsigned is_last);

#define ARCHFIT_REPLACE(name, parameters, result)                                           \
  __attribute__((device)) unsigned long archfit_##name parameters __asm__("__ockl_" #name); \
  __attribute__((device, used)) unsigned long archfit_##name parameters { return result; }
#define ARCHFIT_REPLACE_APPENDS(name)                                                         \
  ARCHFIT_REPLACE(name##_append_string_n,                                                     \
                  (unsigned long to, const char *text, unsigned long, unsigned is_last),      \
                  archfit_print(to, 1, (unsigned long)text, 0, 0, 0, 0, 0, 0, is_last))       \
  ARCHFIT_REPLACE(                                                                            \
      name##_append_args,                                                                     \
      (unsigned long to, unsigned count, unsigned long a, unsigned long b, unsigned long c,   \
       unsigned long d, unsigned long e, unsigned long f, unsigned long g, unsigned is_last), \
      archfit_print(to, count, a, b, c, d, e, f, g, is_last))

ARCHFIT_REPLACE(printf_begin, (unsigned long), archfit_begin_printing(0))
ARCHFIT_REPLACE(fprintf_stderr_begin, (), archfit_begin_printing(1))
ARCHFIT_REPLACE_APPENDS(printf)
ARCHFIT_REPLACE_APPENDS(fprintf)
