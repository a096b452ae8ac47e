// An external LiteRT delegate that takes TANH nodes, and adds its option `bias` to their results.
// The wheel has no headers, so this declares the parts of LiteRT's C interface that it uses.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { TANH = 28, DELEGATE = 51 };

typedef struct { int size, data[]; } Ints;
typedef struct { int type; float *data; Ints *dims; char a[16]; size_t bytes; char b[64]; } Tensor;
typedef struct Delegate Delegate;
typedef struct Context Context;
typedef struct { Ints *inputs, *outputs; void *a[5]; int b; Delegate *delegate; } Node;
typedef struct {
    void *init, *free, *prepare;
    int (*invoke)(Context *, Node *);
    void *profiling;
    int32_t op;
    const char *name;
    int version;
    void *rest[3];
} Kernel;
struct Context {
    size_t count;
    int (*plan)(Context *, Ints **);
    Tensor *tensors;
    void *a[4];
    int (*node)(Context *, int, Node **, Kernel **);
    int (*replace)(Context *, Kernel, const Ints *, Delegate *);
};
struct Delegate { void *data; int (*prepare)(Context *, Delegate *); void *rest[5]; float bias; };

static int invoke(Context *context, Node *node) {
    Tensor *x = context->tensors + node->inputs->data[0], *y = context->tensors + node->outputs->data[0];
    for (size_t i = 0; i < x->bytes / sizeof(float); i++)
        y->data[i] = tanhf(x->data[i]) + node->delegate->bias;
    return 0;
}

static int prepare(Context *context, Delegate *delegate) {
    Ints *plan;
    context->plan(context, &plan);
    Ints *taken = calloc(plan->size + 1, sizeof(int));
    for (int i = 0; i < plan->size; i++) {
        Node *node;
        Kernel *kernel;
        context->node(context, plan->data[i], &node, &kernel);
        if (kernel->op == TANH) taken->data[taken->size++] = plan->data[i];
    }
    Kernel own = {.invoke = invoke, .op = DELEGATE, .name = "tanh", .version = 1};
    int status = context->replace(context, own, taken, delegate);
    free(taken);
    return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    if (count && strcmp(keys[0], "bias")) {
        report("unknown option");
        return NULL;
    }
    Delegate *delegate = calloc(1, sizeof(Delegate));
    delegate->prepare = prepare;
    delegate->bias = count ? atof(values[0]) : 0;
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
