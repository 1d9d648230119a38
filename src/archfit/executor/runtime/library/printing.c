// printf and assert, for CUDA and for HIP.
#include "../runtime.h"

int snprintf(char *, u64, const char *, ...);
char *strchr(const char *, int);
int atoi(const char *);

enum { MAX_TEXT = 4096, TO_OUTPUT = 0, TO_MESSAGE = 1 };

typedef struct {
  Worker *worker;
  u32 site, length, argument_count;
  u64 address;       // CUDA's arguments are in device memory, each aligned to its size
  u64 *slots, *end;  // HIP's are here, and each has 8 bytes
  char text[MAX_TEXT];
} Printer;

static u64 next_argument(Printer *p, u32 size) {
  u64 value = 0;
  p->argument_count++;
  if (p->slots) return p->slots < p->end ? *p->slots++ : 0;
  p->address = (p->address + size - 1) & -(u64)size;
  memcpy(&value, locate(p->worker, p->address, size, ACCESS_READ, p->site), size);
  p->address += size;
  return value;
}

static void read_string(Worker *w, char *text, u64 limit, u64 address, u32 site) {
  u64 length = 0;
  while (address && length + 1 < limit &&
         (text[length] = *locate(w, address + length, 1, ACCESS_READ, site)))
    length++;
  text[length] = 0;
}

static u32 is_one_of(char letter, const char *letters) { return letter && strchr(letters, letter); }

// Print the conversion that starts after a percent sign, and return what follows it.
static const char *convert(Printer *p, const char *from) {
  char format[48] = "%", string[MAX_TEXT], *to = format + 1, *end = p->text + p->length;
  u32 is_long = 0, digits = 0, room = MAX_TEXT - p->length;
  for (; is_one_of(*from, "-+ #.*0123456789") && to < format + 24; from++) {
    digits = *from >= '0' && *from <= '9' ? digits + 1 : 0;
    if (*from == '*')
      to += snprintf(to, 8, "%d", (s32)next_argument(p, 4) % MAX_TEXT);
    else if (digits < 5)
      *to++ = *from;
  }
  const char *size = from;
  for (; is_one_of(*from, "hlzjt"); from++) is_long |= *from != 'h';
  u32 is_integer = is_one_of(*from, "diouxX");
  if (is_integer && from > size) *to++ = is_long ? 'l' : 'h';
  *to = *from;
  int added;
  if (is_integer && is_long)
    added = snprintf(end, room, format, next_argument(p, 8));
  else if (is_integer || *from == 'c')
    added = snprintf(end, room, format, (u32)next_argument(p, 4));
  else if (is_one_of(*from, "aAeEfFgG"))
    added = snprintf(end, room, format, DOUBLE_OF(next_argument(p, 8)));
  else if (*from == 'p')
    added = snprintf(end, room, format, (void *)next_argument(p, 8));
  else if (*from == 's') {
    u64 address = next_argument(p, 8);
    const char *precision = strchr(format, '.');
    u64 limit = precision ? MIN((u64)atoi(precision + 1), sizeof string - 1) + 1 : sizeof string;
    read_string(p->worker, string, limit, address, p->site);
    added = snprintf(end, room, format, address ? string : "(null)");
  } else
    added = snprintf(end, room, "%s", *from == '%' ? "%" : format);
  p->length += MIN((u32)MAX(added, 0), room - 1);
  return from + (*from != 0);
}

static void print(Printer *p, u64 format_address, u32 destination) {
  char format[MAX_TEXT];
  read_string(p->worker, format, sizeof format, format_address, p->site);
  for (const char *from = format; *from && p->length < MAX_TEXT - 1;)
    if (*from == '%')
      from = convert(p, from + 1);
    else
      p->text[p->length++] = *from++;
  if (destination == TO_MESSAGE) {
    snprintf(p->worker->results.message, MESSAGE_SIZE, "%.*s", p->length, p->text);
    return;
  }
  Launch *launch = p->worker->shared_launch;
  u64 start = __atomic_fetch_add(&launch->output_size, p->length, __ATOMIC_RELAXED);
  if (start < launch->output_limit)
    memcpy(launch->output + start, p->text, MIN(p->length, launch->output_limit - start));
}

u32 cuda_printf(Worker *w, u64 format, u64 arguments, u32 site) {
  Printer printer = {.worker = w, .site = site, .address = arguments};
  print(&printer, format, TO_OUTPUT);
  return printer.argument_count;
}

NORETURN void cuda_assert(Worker *w, u64 condition, u32 site) {
  read_string(w, w->results.message, MESSAGE_SIZE, condition, site);
  fail(w, FAULT_TRAP, site);
}

// HIP sends the format and then each argument, as separate calls.
void hip_begin_printf(Worker *w) { w->extras[w->current->id].print_count = 0; }

void hip_append(Worker *w, u64 value, u32 is_present) {
  ThreadExtras *own = &w->extras[w->current->id];
  if (is_present && own->print_count < sizeof own->printed / 8)
    own->printed[own->print_count++] = value;
}

void hip_end_printf(Worker *w, u32 destination, u32 is_last, u32 site) {
  ThreadExtras *own = &w->extras[w->current->id];
  if (!is_last || !own->print_count) return;
  Printer printer = {
      .worker = w, .site = site, .slots = own->printed + 1, .end = own->printed + own->print_count};
  print(&printer, own->printed[0], destination);
}
