// The C interface of ntx, in libntx-c. It only ever grows: a program keeps working with every later library.
//
// Structs     Each starts with its size. Give its init function `sizeof` the struct, then set what you need. Fields are
//             only added at the end, with 0 as their default. The fields that an older, shorter struct lacks take their
//             defaults; a newer, longer one is refused only if a field that this library does not know is not 0.
// Pointers    None is kept after a call returns. An array or a text may be NULL if it is empty.
// Texts       UTF-8, with a length in bytes; they may hold NULs. Paths and messages end with a NUL instead.
// Threads     An engine serves one call at a time, from any thread. Another call meanwhile, even from a callback, gets
//             NTX_ERROR_BUSY; only ntx_cancel and ntx_context_size do not. Callbacks run on the calling thread, and
//             must not longjmp.
#ifndef NTX_NTX_H
#define NTX_NTX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

/// Later libraries may add errors.
typedef int32_t ntx_status;
enum {
  NTX_OK = 0,
  NTX_ERROR_OTHER = 1,      ///< None of those below.
  NTX_ERROR_USAGE = 2,      ///< An argument or option is wrong.
  NTX_ERROR_FORMAT = 3,     ///< A file is damaged, foreign, or needs something that this build lacks.
  NTX_ERROR_IO = 4,         ///< Opening or reading failed.
  NTX_ERROR_DEVICE = 5,     ///< The device is missing or failed.
  NTX_ERROR_BUDGET = 6,     ///< The model cannot run within the budgets. The message names what it needs.
  NTX_ERROR_MEMORY = 7,     ///< An allocation failed.
  NTX_ERROR_CONTEXT = 8,    ///< The prompt is longer than the context.
  NTX_ERROR_BUFFER = 9,     ///< The caller's buffer is too small.
  NTX_ERROR_BUSY = 10,      ///< The engine is in another call.
  NTX_ERROR_CANCELLED = 11  ///< The progress callback ended the load.
};

/// The message of this thread's last failure, or "". It lasts until the thread's next failure.
const char* ntx_last_error(void);

/// The library's version, such as "0.1.0".
const char* ntx_version(void);

// Loading

typedef struct ntx_engine ntx_engine;

enum {
  NTX_DEVICE_AUTO = 0,  ///< The GPU if it can be used; otherwise the CPU, with a note that says why.
  NTX_DEVICE_CPU = 1,
  NTX_DEVICE_CUDA = 2
};

/// Hears of every fallback, and why. A NUL follows the note.
typedef void (*ntx_note_callback)(void* user_data, const char* note, size_t length);
/// Is told the bytes loaded; a draft model's are counted anew. Returns 0 to go on, and anything else to cancel.
typedef int (*ntx_progress_callback)(void* user_data, uint64_t done, uint64_t total);

/// Every default is 0 or NULL.
typedef struct ntx_load_options {
  size_t size;
  uint64_t vram;            ///< Bytes that the engine may take in all. 0: what is free, less a margin.
  uint64_t ram;             ///< Likewise.
  uint32_t context;         ///< In tokens. 0: 4,096, or the model's own limit if smaller.
  uint32_t batch;           ///< The most tokens in one pass. 0: 512, or more where a GPU streams weights.
  int32_t device;           ///< One of NTX_DEVICE_*.
  uint32_t threads;         ///< For arithmetic on the CPU. 0: every core that the process may use.
  const char* draft_model;  ///< The path of a small model with the same vocabulary, to guess tokens with.
  ntx_note_callback on_note;
  ntx_progress_callback on_progress;
  void* user_data;  ///< For both callbacks.
} ntx_load_options;

ntx_status ntx_load_options_init(ntx_load_options* options, size_t size);

/// Loads a GGUF file, or the shards that it is one of. `options` may be NULL. After a failure `*engine` is NULL.
ntx_status ntx_load(const char* path, const ntx_load_options* options, ntx_engine** engine);

/// Takes NULL too. A busy engine is not freed. No call on the engine, ntx_cancel included, may start once this has.
ntx_status ntx_free(ntx_engine* engine);

/// The tokens that a prompt and its continuation can have together, but for the last new one, which takes no room; 0
/// for NULL.
uint32_t ntx_context_size(const ntx_engine* engine);

// Tokens

typedef int32_t ntx_token;

enum {
  NTX_TOKENIZE_NO_BOS = 1,     ///< Do not add the model's BOS token (or EOS, if it adds one).
  NTX_TOKENIZE_NO_SPECIAL = 2  ///< Read the names of control tokens as plain text. For text that is not trusted.
};

/// `flags` is a set of NTX_TOKENIZE_*. Sets `*count` to the number of tokens. If that exceeds `capacity`, writes none
/// and returns NTX_ERROR_BUFFER, so a capacity of 0 asks for the size.
ntx_status ntx_tokenize(ntx_engine* engine, const char* text, size_t length, uint32_t flags, ntx_token* tokens,
                        size_t capacity, size_t* count);

/// The inverse of ntx_tokenize, with the same rule for `capacity` and `*length`. It writes no NUL after the text.
ntx_status ntx_detokenize(ntx_engine* engine, const ntx_token* tokens, size_t count, char* text, size_t capacity,
                          size_t* length);

// Generating

typedef struct ntx_text {
  const char* data;
  size_t length;
} ntx_text;

enum {
  NTX_GENERATE_IGNORE_END = 1,   ///< Go on after an end token.
  NTX_GENERATE_REUSE_PREFIX = 2  ///< Do not compute again what the prompt shares with the last prompt and output.
};

/// The defaults are in brackets.
typedef struct ntx_generate_options {
  size_t size;
  int32_t max_tokens;       ///< [-1] Negative: until the model ends or the context is full.
  float temperature;        ///< [0.8] 0 is greedy.
  uint64_t seed;            ///< [0] The same seed gives the same text.
  int32_t top_k;            ///< [40] 0 or less keeps all.
  float top_p;              ///< [0.95] 1 keeps all.
  float min_p;              ///< [0.05] 0 keeps all.
  float repeat_penalty;     ///< [1] On recent tokens; 1 is none.
  int32_t repeat_last_n;    ///< [64] How many tokens are recent; -1 for all.
  float presence_penalty;   ///< [0] Taken off the logit of a token that the output has; -2 to 2.
  float frequency_penalty;  ///< [0] Taken off it for each time; -2 to 2.
  uint32_t flags;           ///< [0] A set of NTX_GENERATE_*.
  const ntx_text* stop;     ///< [NULL] The text ends before the first of these.
  size_t stop_count;        ///< [0]
} ntx_generate_options;

ntx_status ntx_generate_options_init(ntx_generate_options* options, size_t size);

/// Later libraries may add reasons.
enum {
  NTX_FINISH_NONE = 0,  ///< The call failed.
  NTX_FINISH_END_TOKEN = 1,
  NTX_FINISH_STOP_STRING = 2,
  NTX_FINISH_MAX_TOKENS = 3,
  NTX_FINISH_CONTEXT_FULL = 4,
  NTX_FINISH_CANCELLED = 5
};

/// `text` and `tokens` are the engine's. They last until its next generation returns, or it is freed. Fields that the
/// library does not know are set to 0, and so are all but `size` after a failure.
typedef struct ntx_result {
  size_t size;
  int32_t finish;           ///< One of NTX_FINISH_*.
  uint32_t prompt_tokens;   ///< How many the prompt has.
  const char* text;         ///< All that the callback got, or would have. A NUL follows it.
  size_t text_length;       ///< In bytes.
  const ntx_token* tokens;  ///< The new ones, without the end token that finished them.
  size_t token_count;
  uint32_t reused_tokens;  ///< Those of the prompt that NTX_GENERATE_REUSE_PREFIX spared.
  uint32_t passes;         ///< Over the model's weights, for the prompt and the output.
  double prompt_seconds;
  double decode_seconds;
} ntx_result;

ntx_status ntx_result_init(ntx_result* result, size_t size);

/// Gets text as it is made, in whole characters, with a NUL after it. Returns 0 to go on, and anything else to cancel.
typedef int (*ntx_text_callback)(void* user_data, const char* text, size_t length);

/// Continues a text, which is tokenized with no flags. `options`, `on_text` and `result` may be NULL. A generation that
/// is cancelled returns NTX_OK, with what it had made. After a failure the engine can be used again.
ntx_status ntx_generate(ntx_engine* engine, const char* prompt, size_t length, const ntx_generate_options* options,
                        ntx_text_callback on_text, void* user_data, ntx_result* result);

/// The same, for a prompt of tokens.
ntx_status ntx_generate_tokens(ntx_engine* engine, const ntx_token* prompt, size_t count,
                               const ntx_generate_options* options, ntx_text_callback on_text, void* user_data,
                               ntx_result* result);

/// Makes the generation that is running end before its next pass, and returns 1 without waiting. If none is running, or
/// `engine` is NULL, returns 0 and has no effect on later ones. Safe on any thread and in a signal handler.
int ntx_cancel(ntx_engine* engine);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif

#endif
