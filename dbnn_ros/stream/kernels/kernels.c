/* The inner loops of fusion and of the outputs. compiled.py calls them and says what each computes.
 *
 * Maps are planes of float32 with no padding. Every loop runs along a row, so that the compiler turns it
 * into vector instructions. Comparisons are written so that a NaN comes out as a NaN. A kernel that takes
 * start and stop writes only those rows, so that threads can share a map.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define KERNEL __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define KERNEL
#endif
#define INLINE static inline __attribute__((always_inline))
#define ALONG(x, width) _Pragma("omp simd") for (ptrdiff_t x = 0; x < (width); x++)

INLINE uint32_t bits_of(float value) { uint32_t bits; memcpy(&bits, &value, 4); return bits; }
INLINE float float_of(uint32_t bits) { float value; memcpy(&value, &bits, 4); return value; }
INLINE float at_least(float value, float least) { return value < least ? least : value; }
INLINE float larger(float a, float b) { return a > b ? a : b; }

/* For -87 < x <= 0: 2^n times the Taylor series of what is left, which is within ln(2) / 2 of 0. */
INLINE float exponential(float x) {
    const float rounder = 12582912.0f; /* Adding 1.5 * 2^23 leaves the nearest integer in the low bits. */
    float rounded = x * 1.44269504f + rounder, n = rounded - rounder;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return series * float_of((bits_of(rounded) << 23) + bits_of(1.0f));
}

/* For normal x > 0: x = 2^n m with m near 1, and ln(m) = 2 artanh((m - 1) / (m + 1)). */
INLINE float logarithm(float x) {
    int32_t n = (int32_t)(bits_of(x) - bits_of(0.70710678f)) >> 23;
    float m = float_of(bits_of(x) - ((uint32_t)n << 23)), s = (m - 1) / (m + 1), q = s * s;
    return n * 0.69314718f + 2 * s * (1 + q * (1.f / 3 + q * (1.f / 5 + q * (1.f / 7 + q * (1.f / 9))))) + (x - x);
}

/* The two neighbours of a place along one axis, and the share of the second. Edges repeat. */
typedef struct { ptrdiff_t first, second; float share; } Between;

INLINE Between between(float place, ptrdiff_t length) {
    place = place > 0 ? (place < length - 1 ? place : length - 1) : 0;
    ptrdiff_t first = (ptrdiff_t)place;
    return (Between){first, first + (first < length - 1), place - first};
}

/* Row y of each plane, read bilinearly where the flow leads. Rows of out lie `pitch` apart. */
INLINE void warp_row(const float *planes, ptrdiff_t channels, const float *flow, ptrdiff_t y, ptrdiff_t height,
                     ptrdiff_t width, float *restrict out, ptrdiff_t pitch) {
    ptrdiff_t area = height * width;
    for (ptrdiff_t x = 0; x < width; x++) {
        Between across = between(x + flow[y * width + x] * width / 2, width);
        Between down = between(y + flow[area + y * width + x] * height / 2, height);
        const float *above = planes + down.first * width, *below = planes + down.second * width;
        float both = across.share * down.share, right = across.share - both, lower = down.share - both;
        float own = 1 - across.share - lower;
        for (ptrdiff_t c = 0; c < channels; c++, above += area, below += area)
            out[c * pitch + x] = own * above[across.first] + right * above[across.second]
                               + lower * below[across.first] + both * below[across.second];
    }
}

KERNEL void sharpen(const float *planes, float *restrict out, ptrdiff_t channels, ptrdiff_t height,
                    ptrdiff_t width, float amount) {
    for (ptrdiff_t line = 0; line < channels * height; line++, out += width) {
        ptrdiff_t y = line % height, last = width - 1;
        const float *row = planes + line * width;
        const float *above = row - (y > 0) * width, *below = row + (y < height - 1) * width;
        ALONG(x, width) out[x] = (1 + 4 * amount) * row[x] - amount * (above[x] + below[x]);
        ALONG(x, last) out[x] -= amount * row[x + 1];
        ALONG(x, last) out[x + 1] -= amount * row[x];
        out[0] -= amount * row[0];
        out[last] -= amount * row[last];
    }
}

KERNEL void compose(const float *flows, const float *step, float *restrict out, ptrdiff_t count,
                    ptrdiff_t height, ptrdiff_t width) {
    ptrdiff_t area = height * width;
    for (ptrdiff_t y = 0; y < height; y++)
        warp_row(flows, 3 * count, step, y, height, width, out + y * width, area);
    for (; count--; out += 3 * area) {
        ALONG(i, 2 * area) out[i] += step[i];
        ALONG(i, area) out[2 * area + i] *= step[2 * area + i];
    }
}

/* out holds the channels, then epistemic and support. scratch holds 2 * channels + 7 rows. */
KERNEL void mix_rows(float *restrict scratch, const float *const *members, const float *flows, const float *counts,
                     float *restrict out, ptrdiff_t count, ptrdiff_t past, ptrdiff_t classes, ptrdiff_t channels,
                     ptrdiff_t height, ptrdiff_t width, float trust_floor, float least_logit, ptrdiff_t start,
                     ptrdiff_t stop) {
    ptrdiff_t area = height * width;
    out += start * width;
    float *sums = scratch, *total = sums + channels * width, *squares = total + width, *entropies = squares + width;
    float *member = entropies + width, *weight = member + channels * width;
    float *top = weight + width, *norm = top + width, *expected = norm + width;
    for (ptrdiff_t y = start; y < stop; y++, out += width) {
        memset(sums, 0, (channels + 3) * width * sizeof(float));
        for (ptrdiff_t k = 0; k < count; k++) {
            if (counts[k] == 0) continue;
            if (k < past) {
                const float *flow = flows + 3 * k * area, *trust = flow + 2 * area + y * width;
                warp_row(members[k], channels, flow, y, height, width, member, width);
                ALONG(x, width) weight[x] = counts[k] * (trust[x] + trust_floor);
            } else {
                for (ptrdiff_t c = 0; c < channels; c++)
                    memcpy(member + c * width, members[k] + c * area + y * width, width * sizeof(float));
                ALONG(x, width) weight[x] = counts[k];
            }
            ALONG(x, width) { top[x] = member[x]; norm[x] = expected[x] = 0; }
            for (float *row = member; row < member + classes * width; row += width)
                ALONG(x, width) top[x] = larger(row[x], top[x]);
            for (float *row = member; row < member + classes * width; row += width)
                ALONG(x, width) {
                    float shifted = at_least(row[x] - top[x], least_logit);
                    row[x] = exponential(shifted);
                    norm[x] += row[x];
                    expected[x] += row[x] * shifted;
                }
            ALONG(x, width) {
                total[x] += weight[x];
                squares[x] += weight[x] * weight[x];
                entropies[x] += weight[x] * (logarithm(norm[x]) - expected[x] / norm[x]);
                norm[x] = weight[x] / norm[x];
            }
            for (ptrdiff_t c = 0; c < channels; c++) {
                const float *factor = c < classes ? norm : weight;
                ALONG(x, width) sums[c * width + x] += factor[x] * member[c * width + x];
            }
        }
        float *epistemic = out + channels * area, *support = epistemic + area;
        ALONG(x, width) {
            support[x] = total[x] * total[x] / squares[x];
            norm[x] = 1 / total[x];
            epistemic[x] = -entropies[x] * norm[x];
        }
        for (ptrdiff_t c = 0; c < classes; c++)
            ALONG(x, width) {
                float p = sums[c * width + x] * norm[x], logit = logarithm(at_least(p, 1e-20f));
                out[c * area + x] = logit;
                epistemic[x] -= p * logit;
            }
        for (ptrdiff_t c = classes; c < channels; c++)
            ALONG(x, width) out[c * area + x] = sums[c * width + x] * norm[x];
        ALONG(x, width) epistemic[x] = at_least(epistemic[x], 0);
    }
}

/* One row of every class, tempered, shifted so that its largest is 0, and stretched to the new width. */
INLINE void widen_row(const float *logits, ptrdiff_t classes, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t width,
                      float temperature, float least_logit, float *restrict narrow, float *restrict out) {
    float *top = narrow + classes * columns, step = (float)columns / width;
    ALONG(x, columns) top[x] = logits[x];
    for (ptrdiff_t c = 1; c < classes; c++)
        ALONG(x, columns) top[x] = larger(logits[c * rows * columns + x], top[x]);
    for (ptrdiff_t c = 0; c < classes; c++) {
        float *row = columns == width ? out + c * width : narrow + c * columns;
        ALONG(x, columns) row[x] = at_least((logits[c * rows * columns + x] - top[x]) / temperature, least_logit);
    }
    for (ptrdiff_t x = 0; columns != width && x < width; x++) {
        Between across = between((x + 0.5f) * step - 0.5f, columns);
        for (ptrdiff_t c = 0; c < classes; c++) {
            const float *row = narrow + c * columns;
            out[c * width + x] = row[across.first] + across.share * (row[across.second] - row[across.first]);
        }
    }
}

/* out holds confidence, entropy and the safe share. probabilities may be NULL.
 * scratch holds 2 * classes + 3 rows of the new width, and classes + 1 of the old. */
KERNEL void expand_rows(float *restrict scratch, const float *logits, const float *safe, uint8_t *restrict labels,
                        float *restrict out, float *restrict probabilities, ptrdiff_t classes, ptrdiff_t rows,
                        ptrdiff_t columns, ptrdiff_t height, ptrdiff_t width, float temperature, float least_logit,
                        ptrdiff_t start, ptrdiff_t stop) {
    out += start * width, labels += start * width;
    ptrdiff_t area = height * width, held[2] = {-1, -1}; /* The even and the odd row that are widened. */
    float *norm = scratch + 2 * classes * width, *expected = norm + width, *label = expected + width;
    for (ptrdiff_t y = start; y < stop; y++, out += width, labels += width) {
        Between down = between((y + 0.5f) * ((float)rows / height) - 0.5f, rows);
        for (ptrdiff_t row = down.first; row <= down.second; row++)
            if (held[row % 2] != row) {
                held[row % 2] = row;
                widen_row(logits + row * columns, classes, rows, columns, width, temperature, least_logit,
                          label + width, scratch + row % 2 * classes * width);
            }
        float *top = out, *entropy = out + area, *share = entropy + area;
        ALONG(x, width) top[x] = share[x] = norm[x] = expected[x] = label[x] = 0;
        for (ptrdiff_t c = 0; c < classes; c++) {
            const float *above = scratch + (down.first % 2 * classes + c) * width;
            const float *below = scratch + (down.second % 2 * classes + c) * width;
            float *kept = probabilities ? probabilities + c * area + y * width : entropy, id = c, is_safe = safe[c];
            ALONG(x, width) {
                float shifted = above[x] + down.share * (below[x] - above[x]), unscaled = exponential(shifted);
                float best = top[x], so_far = label[x];
                label[x] = unscaled > best ? id : so_far;
                top[x] = larger(unscaled, best);
                norm[x] += unscaled;
                expected[x] += unscaled * shifted;
                share[x] += unscaled * is_safe;
                kept[x] = unscaled;
            }
        }
        ALONG(x, width) {
            entropy[x] = at_least(logarithm(norm[x]) - expected[x] / norm[x], 0);
            top[x] /= norm[x];
            share[x] /= norm[x];
        }
        ALONG(x, width) labels[x] = (uint8_t)(int32_t)label[x];
        for (ptrdiff_t c = 0; probabilities && c < classes; c++)
            ALONG(x, width) probabilities[c * area + y * width + x] /= norm[x];
    }
}
