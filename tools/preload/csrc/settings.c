/* The environment is read once, since a program may later clear it. */
#include "preload.h"

#include <pthread.h>

static struct settings loaded;

static char *copy(const char *variable)
{
	static char pool[1 << 16];	/* Not malloc, whose own start may be what called us. */
	static size_t used;
	const char *value = getenv(variable);
	char *kept = pool + used;

	if (!value || strlen(value) >= sizeof(pool) - used)
		return NULL;
	used += strlen(value) + 1;
	return strcpy(kept, value);
}

static void load(void)
{
	loaded.socket = copy("ACCELEMU_SOCKET");
	loaded.root = copy("ACCELEMU_ROOT");
	loaded.paths = copy("ACCELEMU_PATHS");
	loaded.label = copy("ACCELEMU_LABEL");
}

const struct settings *settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!environ && !loaded.socket)
		return NULL;	/* A sanitizer starts before libc does. */
	pthread_once(&once, load);
	return loaded.socket && loaded.root && loaded.paths && loaded.label ? &loaded : NULL;
}

__attribute__((constructor)) static void load_early(void)
{
	settings();
}
