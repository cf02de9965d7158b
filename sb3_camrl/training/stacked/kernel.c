/* Small multi-layer perceptrons on a CPU, as the one operation that kernel.py hands to autograd. mlp.py defines it.

   A batch goes through a network in tiles of a few rows, which stay in the cache from the first layer to the last.
   A tile is stored by feature, so every operation is on whole vectors, however narrow the layer, and the weights are
   read where torch keeps them. */

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
enum { STAGES = 4, BLOCK = 8 }; /* BLOCK: how many lines of sums the registers can hold */
#else
enum { STAGES = 3, BLOCK = 6 };
#endif
enum { LANES = 1 << STAGES, TILE = 2 * LANES };
enum { RUN = 256 / TILE }; /* the tiles that go through a backward pass together, and stay in the cache meanwhile */

#define INLINE static inline __attribute__((always_inline))
#define EACH(index, count) for (int64_t index = 0; index < (count); index++)
#define EACH_SPAN(first, count) for (int64_t first = 0; first < (count); first += TILE)
#define EACH_RUN(first) for (int64_t first = 0; first < n_tiles(stack); first += RUN)
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Lanes __attribute__((vector_size(4 * LANES)));
typedef float Line[TILE]; /* one feature of a tile's rows */

typedef struct {
    float *data;
    int64_t network_stride, row_stride, column_stride;
} Batch;

typedef struct {
    float *weights, *gradients; /* by layer, the weight (out, in) and then the bias */
    float *corrections, *at_corrections; /* of a pool's one model: by member, copy and hidden layer, g and then c */
    Line *workspace;
    const int64_t *sizes; /* n_layers + 1 of them */
    int64_t weight_stride; /* from one model's networks to the next model's */
    int64_t n_copies; /* networks of each model, which lie side by side and read the same inputs */
    int64_t keeps; /* whether a backward pass may follow, which needs every tile of the forward pass */
    int64_t n_networks, n_layers, n_rows, tanh, layer_norm, n_threads;
    int64_t correction_stride, n_members; /* each member has an equal block of the rows; 0 members outside a pool */
} Stack;

/* How many of these fit into the tile that begins at the first. */
INLINE int64_t span(int64_t first, int64_t count) { return count - first < TILE ? count - first : TILE; }

INLINE int64_t n_tiles(const Stack *stack) { return (stack->n_rows + TILE - 1) / TILE; }

/* Where a layer's parameters begin. */
INLINE int64_t parameters_before(const Stack *stack, int64_t layer) {
    int64_t count = 0;
    EACH(each, layer) count += (stack->sizes[each] + 1) * stack->sizes[each + 1];
    return count;
}

/* A tile keeps each layer's input. After a LayerNorm, what that gave and then 1 / std follow. */
INLINE int64_t lines_uncorrected(const Stack *stack, int64_t layer) {
    return stack->sizes[layer] + (layer && stack->layer_norm ? stack->sizes[layer] + 1 : 0);
}

/* In a pool, g and what 1 + g multiplies follow those. */
INLINE int64_t lines_before(const Stack *stack, int64_t layer) {
    int64_t count = 0;
    EACH(each, layer) count += lines_uncorrected(stack, each) + (each && stack->n_members ? 2 * stack->sizes[each] : 0);
    return count;
}

INLINE int64_t widest(const Stack *stack) {
    int64_t width = 0;
    EACH(each, stack->n_layers + 1) width = stack->sizes[each] > width ? stack->sizes[each] : width;
    return width;
}

/* The workspace has every network's tiles and then each thread's scratch, or else one tile for each thread. */
INLINE Line *tile_of(const Stack *stack, int64_t network, int64_t tile) {
    const int64_t place = stack->keeps ? network * n_tiles(stack) + tile : omp_get_thread_num();
    return stack->workspace + place * lines_before(stack, stack->n_layers);
}

INLINE int64_t run_length(const Stack *stack, int64_t first) {
    return n_tiles(stack) - first < RUN ? n_tiles(stack) - first : RUN;
}

/* Room for a run's gradients at two layers, and for a line of each of its rows. */
INLINE int64_t scratch_lines(const Stack *stack) { return run_length(stack, 0) * (2 * widest(stack) + TILE); }

int64_t workspace_size(const Stack *stack) {
    if (!stack->keeps) return stack->n_threads * lines_before(stack, stack->n_layers) * TILE;
    const int64_t kept = stack->n_networks * n_tiles(stack) * lines_before(stack, stack->n_layers);
    return (kept + stack->n_threads * scratch_lines(stack)) * TILE;
}

/* ---- Products ---- */

/* out[i] = bias[i] + the sum over k of left[i, k] right[k], where k may run through several parts of left. */
typedef struct {
    const float *left, *bias;
    int64_t i_stride, k_stride, part_stride, k_count, n_parts;
    const Line *right;
    float *out;
    int64_t out_stride, out_width;
    int adds; /* to what out holds */
} Product;

INLINE void multiply_block(const Product p, int64_t first, const int count) {
    Vector sums[BLOCK][2];
    UNROLLED EACH(i, count) sums[i][0] = sums[i][1] = (Vector){0} + (p.bias ? p.bias[first + i] : 0.0f);
    const Vector *right = (const Vector *)p.right;
    EACH(part, p.n_parts) EACH(k, p.k_count) {
        const float *left = p.left + part * p.part_stride + first * p.i_stride + k * p.k_stride;
        const Vector low = *right++, high = *right++;
        UNROLLED EACH(i, count) sums[i][0] += left[i * p.i_stride] * low, sums[i][1] += left[i * p.i_stride] * high;
    }
    UNROLLED EACH(i, count) {
        Vector *out = (Vector *)(p.out + (first + i) * p.out_stride);
        if (p.adds) {
            Vector earlier[2] = {0};
            if (p.out_width == TILE) earlier[0] = out[0], earlier[1] = out[1];
            else memcpy(earlier, out, p.out_width * sizeof(float));
            sums[i][0] += earlier[0], sums[i][1] += earlier[1];
        }
        if (p.out_width == TILE) out[0] = sums[i][0], out[1] = sums[i][1];
        else memcpy(out, (Vector[]){sums[i][0], sums[i][1]}, p.out_width * sizeof(float));
    }
}

INLINE void multiply(const Product product, int64_t n_lines) {
    int64_t first = 0;
    for (; first + BLOCK <= n_lines; first += BLOCK) multiply_block(product, first, BLOCK);
    for (; first + 4 <= n_lines; first += 4) multiply_block(product, first, 4);
    for (; first + 2 <= n_lines; first += 2) multiply_block(product, first, 2);
    if (first < n_lines) multiply_block(product, first, 1);
}

/* Each stage swaps the off-diagonal blocks of its size. It all stays in the registers. */
INLINE void transpose_square(const float *from, int64_t stride, float *to) {
    Vector rows[LANES];
    Lanes lane;
    UNROLLED EACH(i, LANES) rows[i] = *(const Vector *)(from + i * stride), lane[i] = i;
    UNROLLED EACH(stage, STAGES) {
        const int size = 1 << stage;
        const Lanes first = lane + (((lane & size) != 0) & (LANES - size));
        UNROLLED EACH(i, LANES) if (!(i & size)) {
            const Vector upper = rows[i], lower = rows[i + size];
            rows[i] = __builtin_shuffle(upper, lower, first);
            rows[i + size] = __builtin_shuffle(upper, lower, first + size);
        }
    }
    UNROLLED EACH(i, LANES) *(Vector *)(to + i * TILE) = rows[i];
}

static void transpose_tile(const float *from, int64_t stride, Line *to) {
    UNROLLED EACH(i, 2) UNROLLED EACH(j, 2)
        transpose_square(from + (i * stride + j) * LANES, stride, to[j * LANES] + i * LANES);
}

/* From n_lines lines of this width to as many lines as they are wide, which are filled up with zeros. */
static void transpose(const float *from, int64_t stride, int64_t n_lines, int64_t width, Line *to) {
    if (n_lines == TILE && width == TILE) return transpose_tile(from, stride, to);
    _Alignas(64) Line padded[TILE] = {0}, turned[TILE];
    EACH(i, n_lines) memcpy(padded[i], from + i * stride, width * sizeof(float));
    transpose_tile(*padded, TILE, turned);
    memcpy(to, turned, width * sizeof(Line));
}

/* ---- Between torch's tensors and tiles ---- */

INLINE float *first_row(const Batch *batch, int64_t network, int64_t tile) {
    return batch->data + network * batch->network_stride + tile * TILE * batch->row_stride;
}

/* Rows past the batch's end are zero, and so add nothing to a gradient. */
static void load(const Stack *stack, const Batch *batch, int64_t network, int64_t tile, int64_t width, Line *lines) {
    const float *rows = first_row(batch, network, tile);
    const int64_t n_rows = span(tile * TILE, stack->n_rows);
    if (batch->column_stride == 1 && n_rows > 4 && width > 4) {
        EACH_SPAN(first, width) transpose(rows + first, batch->row_stride, n_rows, span(first, width), lines + first);
    } else {
        memset(lines, 0, width * sizeof(Line));
        EACH(i, width) EACH(j, n_rows) lines[i][j] = rows[j * batch->row_stride + i * batch->column_stride];
    }
}

/* The batch must be stored by feature. */
INLINE Product into_batch(Product product, const Stack *stack, const Batch *batch, int64_t network, int64_t tile) {
    product.out = first_row(batch, network, tile), product.out_stride = batch->column_stride;
    product.out_width = span(tile * TILE, stack->n_rows);
    return product;
}

/* ---- Activations and LayerNorm. All let NaN through, which is how broken weights are found. ---- */

/* 1 - 2 / (exp(2x) + 1), with exp(2x) = 2^n exp(r) and Taylor's series for the small r. */
INLINE float tanh_of(float x) {
    const float doubled = 2 * (x > 10 ? 10 : x < -10 ? -10 : x), rounder = 0x1.8p23f;
    const float shifted = doubled * 1.44269504f + rounder, r = doubled - (shifted - rounder) * 0.693147181f;
    const float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r / 720.f)))));
    union { float number; uint32_t bits; } power = {shifted};
    power.bits = (power.bits + 127) << 23;
    return 1 - 2 / (series * power.number + 1);
}

static void activate(const Stack *stack, const float *from, float *to, int64_t width) {
    if (stack->tanh) EACH(i, width * TILE) to[i] = tanh_of(from[i]);
    else EACH(i, width * TILE) to[i] = from[i] < 0 ? 0 : from[i];
}

static void activate_backward(const Stack *stack, const float *restrict out, float *restrict gradient, int64_t width) {
    if (stack->tanh) EACH(i, width * TILE) gradient[i] *= 1 - out[i] * out[i];
    else EACH(i, width * TILE) gradient[i] = out[i] <= 0 ? 0 : gradient[i];
}

/* In place. The line after the last gets 1 / std. */
static void normalize(Line *lines, int64_t width) {
    Line mean = {0}, scale = {0};
    EACH(i, width) EACH(j, TILE) mean[j] += lines[i][j];
    EACH(j, TILE) mean[j] /= width;
    EACH(i, width) EACH(j, TILE) lines[i][j] -= mean[j], scale[j] += lines[i][j] * lines[i][j];
    EACH(j, TILE) lines[width][j] = scale[j] = 1 / sqrtf(scale[j] / width + 1e-5f);
    EACH(i, width) EACH(j, TILE) lines[i][j] *= scale[j];
}

static void normalize_backward(const Line *restrict normal, Line *restrict gradient, int64_t width) {
    Line mean = {0}, along = {0};
    EACH(i, width) EACH(j, TILE) mean[j] += gradient[i][j], along[j] += gradient[i][j] * normal[i][j];
    EACH(j, TILE) mean[j] /= width, along[j] /= width;
    const float *scale = normal[width];
    EACH(i, width) EACH(j, TILE) gradient[i][j] = (gradient[i][j] - mean[j] - normal[i][j] * along[j]) * scale[j];
}

/* ---- A pool's corrections, of what becomes a layer's input ---- */

/* Where they begin in a member's row. */
INLINE int64_t corrections_before(const Stack *stack, int64_t copy, int64_t layer) {
    int64_t count = 0;
    EACH(each, stack->n_layers) if (each) count += 2 * stack->sizes[each] * (copy + (each < layer));
    return count;
}

INLINE int64_t member_at(const Stack *stack, int64_t row) { return row / (stack->n_rows / stack->n_members); }

/* The product of the members' corrections with their rows' one-hots lays them out as lines. */
static void correct(const Stack *stack, int64_t copy, int64_t tile, int64_t layer, Line *restrict raw, Line *kept) {
    const int64_t width = stack->sizes[layer], n_rows = span(tile * TILE, stack->n_rows);
    const int64_t first = member_at(stack, tile * TILE), count = member_at(stack, tile * TILE + n_rows - 1) - first + 1;
    Line one_hots[TILE] = {0};
    EACH(j, n_rows) one_hots[member_at(stack, tile * TILE + j) - first][j] = 1;
    const float *own = stack->corrections + first * stack->correction_stride + corrections_before(stack, copy, layer);
    multiply((Product){own, NULL, 1, stack->correction_stride, 0, count, 1, one_hots, *kept, TILE, TILE}, 2 * width);
    float *restrict g = *kept, *restrict shifted = kept[width], *restrict values = *raw;
    EACH(i, width * TILE) shifted[i] += values[i], values[i] = (1 + g[i]) * shifted[i];
}

/* Adds each row of a tile to its member's gradient, from this place on. */
static void add_by_member(const Stack *stack, int64_t tile, const Line *lines, int64_t width, int64_t place) {
    const int64_t stride = corrections_before(stack, stack->n_copies, 0), block = stack->n_rows / stack->n_members;
    _Alignas(64) Line rows[TILE];
    transpose(*lines, TILE, width, TILE, rows);
    float *to = stack->at_corrections + tile * TILE / block * stride + place;
    int64_t left = block - tile * TILE % block;
    EACH(j, span(tile * TILE, stack->n_rows)) {
        if (width == TILE) EACH(i, TILE) to[i] += rows[j][i];
        else EACH(i, width) to[i] += rows[j][i];
        if (--left == 0) to += stride, left = block;
    }
}

static void correct_backward(const Stack *stack, int64_t copy, int64_t tile, int64_t layer, const Line *restrict kept,
                             Line *restrict gradient, int learns) {
    const int64_t width = stack->sizes[layer], place = corrections_before(stack, copy, layer);
    EACH_SPAN(first, width) {
        _Alignas(64) Line at_g[TILE];
        EACH(i, span(first, width)) EACH(j, TILE) {
            at_g[i][j] = gradient[first + i][j] * kept[width + first + i][j];
            gradient[first + i][j] *= 1 + kept[first + i][j];
        }
        if (!learns) continue;
        add_by_member(stack, tile, at_g, span(first, width), place + first);
        add_by_member(stack, tile, gradient + first, span(first, width), place + width + first);
    }
}

/* ---- The passes ---- */

/* Of a layer's weight with its input or, transposed, with the gradient at its output. */
INLINE Product with_weight(const Stack *stack, int64_t network, int64_t layer, int transposed, Line *right, Line *out) {
    const int64_t n_in = stack->sizes[layer], n_out = stack->sizes[layer + 1];
    const float *model = stack->weights + network / stack->n_copies * stack->weight_stride;
    const float *own = model + network % stack->n_copies * parameters_before(stack, stack->n_layers);
    const float *weight = own + parameters_before(stack, layer);
    Product p = {.left = weight, .n_parts = 1, .right = right, .out = (float *)out};
    p.out_stride = p.out_width = TILE;
    if (transposed) p.i_stride = 1, p.k_stride = n_in, p.k_count = n_out;
    else p.i_stride = n_in, p.k_stride = 1, p.k_count = n_in, p.bias = weight + n_out * n_in;
    return p;
}

static void forward_tile(const Stack *stack, int64_t network, int64_t tile, const Batch *inputs, const Batch *outputs) {
    const int64_t last = stack->n_layers - 1;
    Line *const first = tile_of(stack, network, tile), *lines = first;
    load(stack, inputs, network / stack->n_copies, tile, stack->sizes[0], lines);
    EACH(layer, last) {
        const int64_t width = stack->sizes[layer + 1];
        Line *next = first + lines_before(stack, layer + 1), *raw = stack->layer_norm ? next + width : next;
        multiply(with_weight(stack, network, layer, 0, lines, raw), width);
        if (stack->n_members) correct(stack, network, tile, layer + 1, raw, next + lines_uncorrected(stack, layer + 1));
        if (stack->layer_norm) normalize(raw, width);
        activate(stack, *raw, *next, width);
        lines = next;
    }
    const Product head = with_weight(stack, network, last, 0, lines, NULL);
    multiply(into_batch(head, stack, outputs, network, tile), stack->sizes[last + 1]);
}

/* Of the run that begins at this tile. The gradient at the layer's output has one of its tiles after another. */
static void write_gradients(const Stack *stack, int64_t network, int64_t run, int64_t layer, const Line *gradient,
                            Line *by_row) {
    const int64_t n_in = stack->sizes[layer], n_out = stack->sizes[layer + 1], count = run_length(stack, run);
    float *out = stack->gradients + network * parameters_before(stack, stack->n_layers) + parameters_before(stack, layer);
    Product p = {*gradient, NULL, TILE, 1, n_out * TILE, TILE, count, by_row, .out_stride = n_in, .adds = run > 0};
    EACH_SPAN(first, n_in) {
        p.out = out + first, p.out_width = span(first, n_in);
        EACH(tile, count) {
            const Line *inputs = tile_of(stack, network, run + tile) + lines_before(stack, layer);
            transpose(inputs[first], TILE, p.out_width, TILE, by_row + tile * TILE);
        }
        multiply(p, n_out);
    }
    EACH(i, n_out) {
        Line sums = {0};
        float sum = 0;
        EACH(tile, count) EACH(j, TILE) sums[j] += gradient[tile * n_out + i][j];
#pragma omp simd reduction(+ : sum)
        EACH(j, TILE) sum += sums[j];
        out[n_out * n_in + i] = run ? out[n_out * n_in + i] + sum : sum;
    }
}

/* Returns the run's gradient at the first layer's output. */
static Line *propagate(const Stack *stack, int64_t network, int64_t run, const Batch *at_outputs, int learns) {
    const int64_t count = run_length(stack, run), room = count * widest(stack);
    const int64_t n_outputs = stack->sizes[stack->n_layers];
    Line *gradient = tile_of(stack, stack->n_networks, 0) + omp_get_thread_num() * scratch_lines(stack);
    Line *earlier = gradient + room, *const by_row = earlier + room;
    EACH(tile, count) load(stack, at_outputs, network, run + tile, n_outputs, gradient + tile * n_outputs);
    for (int64_t layer = stack->n_layers - 1;; layer--) {
        if (learns) write_gradients(stack, network, run, layer, gradient, by_row);
        if (layer == 0) return gradient;
        const int64_t n_in = stack->sizes[layer], n_out = stack->sizes[layer + 1];
        EACH(tile, count) {
            Line *inputs = tile_of(stack, network, run + tile) + lines_before(stack, layer);
            Line *own = earlier + tile * n_in;
            multiply(with_weight(stack, network, layer, 1, gradient + tile * n_out, own), n_in);
            activate_backward(stack, *inputs, *own, n_in);
            if (stack->layer_norm) normalize_backward(inputs + n_in, own, n_in);
            const Line *kept = inputs + lines_uncorrected(stack, layer);
            if (stack->n_members) correct_backward(stack, network, run + tile, layer, kept, own, learns);
        }
        Line *const spare = gradient;
        gradient = earlier, earlier = spare;
    }
}

/* Each network is one thread's, so the number of threads does not change a result. */
#define EACH_NETWORK _Pragma("omp parallel for num_threads(stack->n_threads)") EACH(network, stack->n_networks)

void forward(const Stack *stack, const Batch *inputs, const Batch *outputs) {
    EACH_NETWORK EACH(tile, n_tiles(stack)) forward_tile(stack, network, tile, inputs, outputs);
}

void backward(const Stack *stack, const Batch *at_outputs) {
    EACH_NETWORK EACH_RUN(run) propagate(stack, network, run, at_outputs, 1);
}

/* The gradient at the inputs' last few columns. */
void input_gradient(const Stack *stack, const Batch *at_outputs, const Batch *at_inputs, int64_t n_columns) {
    EACH_NETWORK EACH_RUN(run) {
        Line *gradient = propagate(stack, network, run, at_outputs, 0);
        EACH(tile, run_length(stack, run)) {
            Product product = with_weight(stack, network, 0, 1, gradient + tile * stack->sizes[1], NULL);
            product.left += stack->sizes[0] - n_columns;
            multiply(into_batch(product, stack, at_inputs, network, run + tile), n_columns);
        }
    }
}
