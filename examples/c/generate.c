// Continues a prompt through the C interface. Ctrl-C ends the text early.
//   gcc generate.c $(pkg-config --cflags --libs ntx-c) -o generate
#include <ntx/ntx.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static ntx_engine* engine;

static void interrupt(int number) {
  (void)number;
  ntx_cancel(engine);
}

static void print_note(void* file, const char* note, size_t length) { fprintf(file, "%.*s\n", (int)length, note); }

static int print_text(void* file, const char* text, size_t length) {
  return fwrite(text, 1, length, file) != length || fflush(file) != 0;  // Anything but 0 cancels.
}

static int fail(void) {
  fprintf(stderr, "%s\n", ntx_last_error());
  ntx_free(engine);
  return 1;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL.gguf PROMPT\n", argv[0]);
    return 2;
  }
  ntx_load_options load;
  ntx_load_options_init(&load, sizeof load);
  load.on_note = print_note;
  load.user_data = stderr;
  if (ntx_load(argv[1], &load, &engine) != NTX_OK) return fail();

  ntx_generate_options options;
  ntx_generate_options_init(&options, sizeof options);
  options.max_tokens = 64;
  options.temperature = 0;
  ntx_result result;
  ntx_result_init(&result, sizeof result);
  signal(SIGINT, interrupt);
  const ntx_status status = ntx_generate(engine, argv[2], strlen(argv[2]), &options, print_text, stdout, &result);
  signal(SIGINT, SIG_DFL);
  if (status != NTX_OK) return fail();

  putchar('\n');
  if (result.finish == NTX_FINISH_CANCELLED) fprintf(stderr, "cancelled after %zu tokens\n", result.token_count);
  ntx_free(engine);
  return result.finish == NTX_FINISH_CANCELLED;
}
