"""A client for the state machine: it knows how to make valid calls, and how to spoil one.

It never forgets a handle or a descriptor, so some of what it picks is stale. Hypothesis chooses the
actions and a seed for each one's details, which reaches far deeper than drawing every argument.
"""

import contextlib
import itertools
import mmap
import random
import select

import numpy as np

from accelemu.uapi import Struct, abi
from accelemu.uapi.clock import MS, NS
from accelemu.uapi.cmd.packets import Copy
from accelemu.uapi.structs import StructArray, constants
from accelemu.umd.cmd.builder import CommandBuilder

PAGE = 4096
CODE = 0x10_0000
DATA = [0x20_0000 + page * PAGE for page in (0, 1, 2, 3, -1)]
SIGNAL, TIMELINE = abi.DRM_ACCELEMU_SYNC_OP_SIGNAL, 1
REQUESTS = [value for value in constants.values() if hasattr(value, "ctype")]
ODD_WORDS = (0, 1, 2, 3, 8, 64, PAGE, 1 << 16, 1 << 28, 2**31 - 1, 2**31, 2**32 - PAGE, 2**32 - 1)


def _programs():
    copy, store, short, slow, hang = builders = [CommandBuilder() for _ in range(5)]
    copy.run(Copy(copy.arg(0), copy.arg(1), PAGE))
    short.delay(0.002)
    slow.delay(0.03)
    hang.poll(hang.arg(0) + 8, 1)
    for builder in (store, short, slow):
        builder.store(builder.arg(0), builder.arg(2), 8)
    return [*map(bytes, builders), bytes(range(64))]


PROGRAMS = _programs()


def spoil(root, where, value):
    """Overwrite one 32-bit word of a structure, or of anything that it points to."""
    blocks = [root]
    for block in blocks:
        blocks += [b for b in block.pointees.values() if isinstance(b, Struct | StructArray)]
    words = [(block, at) for block in blocks for at in range(0, min(len(block.memory), 128), 4)]
    block, at = words[where % len(words)]
    block.pointees.pop(at & ~7, None)
    block.memory[at : at + 4] = value.to_bytes(4, "little")


class File:
    """An open device, and the handles that it has had."""

    def __init__(self, fd, *, native):
        self.fd, self.native = fd, native
        self.buffers, self.syncobjs, self.vms, self.groups, self.fences = [], [], [], [], []
        self.code = 0


class Client:
    def __init__(self, process, secret):
        self.process, self.secret = process, secret
        self.files, self.mappings, self.user_rings = [], [], []
        self.dma_bufs, self.sync_files, self.syncobj_fds, self.other_fds = [], [], [], []
        self.sw_sync = None

    async def start(self, nodes):
        self.sw_sync = await self.process.open("/dev/sw_sync")
        for node in nodes:
            await Turn(self, None).open(node)

    async def open_gates(self):
        """Signal all its sw_sync fences. While one is pending, an eviction may wait for ever."""
        with contextlib.suppress(OSError):
            await self.process.close(self.sw_sync)
        with contextlib.suppress(OSError):
            self.sw_sync = await self.process.open("/dev/sw_sync")


class Turn:
    """One action of a client on one of its files. Each `pick` takes the next of `choices`."""

    def __init__(self, client, file, choices=()):
        self.client, self.sys, self.file = client, client.process, file
        self.choices = itertools.chain(choices, itertools.repeat(0))
        self.flaw = None

    @classmethod
    def random(cls, client, action, seed):
        """The action as a function to await. One in six has a flaw in its first ioctl."""
        rng = random.Random(f"{action} {seed}")
        fitting = [file for file in client.files if file.native or action in FOR_ANY_DEVICE]
        choices = (rng.getrandbits(8) * rng.choice([0, 1, 1]) for _ in itertools.count())
        turn = cls(client, rng.choice(fitting or client.files), choices)
        if rng.randrange(6) == 0:
            turn.flaw = rng.getrandbits(16), rng.choice(ODD_WORDS)
        return getattr(turn, action)

    def pick(self, options):
        """Choice 0, the commonest, is the last option: the plainest, or the newest handle."""
        return options[-1 - next(self.choices) % len(options)] if options else 0

    async def call(self, request, fd=None, /, **fields):
        arg = getattr(abi, request.ctype.removeprefix("struct "))(**fields)
        if self.flaw is not None:
            spoil(arg, *self.flaw)
            self.flaw = None
        return await self.sys.ioctl(self.file.fd if fd is None else fd, request, arg)

    def sync_ops(self):
        ops = []
        for direction in self.pick(
            [(0,), (SIGNAL, SIGNAL), (0, 0, SIGNAL), (), (0, SIGNAL), (SIGNAL,)]
        ):
            handle, point = self.pick(self.file.syncobjs), self.pick([3, 1, 0, 0, 0])
            point *= bool(direction) or self.pick([1, 0, 0, 0])
            flags = direction | (TIMELINE if point else 0)
            ops.append(abi.drm_accelemu_sync_op(flags=flags, handle=handle, timeline_value=point))
        return ops

    def points(self):
        handles = np.uint32([self.pick(self.file.syncobjs) for _ in range(self.pick([2, 1]))])
        points = np.uint64([self.pick([5, 3, 1, 0]) for _ in handles])
        return {"handles": handles, "points": points, "count_handles": len(handles)}

    async def open(self, node):
        self.file = File(await self.sys.open(node), native="card" not in node)
        await self.create_buffer()
        self.client.files.append(self.file)
        if self.file.native:
            code = await self.call(abi.DRM_IOCTL_ACCELEMU_BO_CREATE, size=len(PROGRAMS) * PAGE)
            self.file.code = code.handle
            mapping = await self.sys.mmap(self.file.fd, code.size, await self.offset(code.handle))
            for index, program in enumerate(PROGRAMS):
                mapping.data[index * PAGE :][: len(program)] = np.frombuffer(program, np.uint8)
            for action in (self.create_syncobj, self.create_syncobj, self.create_vm):
                await action()
        self.client.dma_bufs.append(await self.export_buffer())

    async def offset(self, handle):
        native = self.file.native
        request = abi.DRM_IOCTL_ACCELEMU_BO_MMAP_OFFSET if native else abi.DRM_IOCTL_MODE_MAP_DUMB
        return (await self.call(request, handle=handle)).offset

    async def export_buffer(self):
        handle, request = self.pick(self.file.buffers), abi.DRM_IOCTL_PRIME_HANDLE_TO_FD
        return (await self.call(request, handle=handle, flags=abi.DRM_RDWR)).fd

    # The actions.

    async def any_ioctl(self):
        client, words = self.client, [self.pick(ODD_WORDS[::-1]) for _ in range(12)]
        fd = self.pick([self.pick(client.dma_bufs), self.pick(client.sync_files), self.file.fd])
        await self.sys.ioctl(fd, self.pick(REQUESTS), np.uint32(words + [0] * PAGE))

    async def create_buffer(self):
        size = self.pick([1, 24, 8, 4]) * PAGE
        if self.file.native:
            flags = self.pick([0, abi.DRM_ACCELEMU_BO_VRAM])
            vm = self.pick([self.pick(self.file.vms), 0, 0, 0])
            request = abi.DRM_IOCTL_ACCELEMU_BO_CREATE
            made = await self.call(request, size=size, flags=flags, exclusive_vm_id=vm)
        else:
            made = await self.call(abi.DRM_IOCTL_MODE_CREATE_DUMB, width=size, height=1, bpp=8)
        self.file.buffers.append(made.handle)
        mapping = await self.sys.mmap(self.file.fd, size, await self.offset(made.handle))
        assert not mapping.data.any(), "a new buffer is not clean"
        mapping.data.view(np.uint64)[::2] = self.client.secret
        self.client.mappings.append(mapping)

    async def map_anything(self):
        """Offsets are handed out in order, so one near its own is likely another client's."""
        fd, offset = self.pick(self.client.dma_bufs), 0
        if self.pick([False, True]):
            fd, offset = self.file.fd, await self.offset(self.pick(self.file.buffers))
            offset += self.pick([4, -4, 10, -10, 6, -6]) * PAGE
        self.client.mappings.append(await self.sys.mmap(fd, PAGE, offset, prot=mmap.PROT_READ))

    async def unmap(self):
        if mapping := self.pick(self.client.mappings):
            self.client.mappings.remove(mapping)
            await self.sys.munmap(mapping)

    async def create_vm(self):
        vm = (await self.call(abi.DRM_IOCTL_ACCELEMU_VM_CREATE, flags=self.pick([1, 0, 0]))).id
        self.file.vms.append(vm)
        ops = [
            abi.drm_accelemu_vm_bind_op(
                bo_handle=self.file.code, va=CODE, size=len(PROGRAMS) * PAGE
            ),
            abi.drm_accelemu_vm_bind_op(bo_handle=self.file.buffers[-1], va=DATA[0], size=4 * PAGE),
        ]
        await self.call(abi.DRM_IOCTL_ACCELEMU_VM_BIND, vm_id=vm, ops=ops)
        await self.create_group(vm)

    async def create_group(self, vm=None):
        queues = [
            abi.drm_accelemu_queue_create(
                flags=self.pick([2, 1, 1, 1, 0, 0, 0, 0]),
                ring=self.pick([1, 0, 0, 0]),
                ring_entries=2,
            )
            for _ in range(2)
        ]
        vm, priority = vm or self.pick(self.file.vms), self.pick([3, 0, 1])
        request = abi.DRM_IOCTL_ACCELEMU_GROUP_CREATE
        made = await self.call(request, queues=queues, vm_id=vm, priority=priority)
        self.file.groups.append(made.group_handle)

    async def bind(self):
        asynchronous, ops = self.pick([0, 1]), []
        for _ in range(self.pick([3, 1])):
            op = abi.drm_accelemu_vm_bind_op(va=self.pick(DATA), size=self.pick([3, 1]) * PAGE)
            op.flags = self.pick([8, 1 << 28, 1, 0, 0])
            if op.flags < 8:
                op.bo_handle, op.bo_offset = self.pick(self.file.buffers), self.pick([PAGE, 0])
            op.syncs = self.sync_ops() if asynchronous else []
            ops.append(op)
        vm = self.pick(self.file.vms)
        await self.call(abi.DRM_IOCTL_ACCELEMU_VM_BIND, vm_id=vm, flags=asynchronous, ops=ops)

    def launch(self):
        index = self.pick([5, 4, 4, 3, 3, 2, 2, 1, 0, 2])
        return {
            "stream_addr": CODE + index * PAGE,
            "stream_size": self.pick([0, *[len(PROGRAMS[index])] * 9]),
            "args": [self.pick([DATA[-1], *DATA[:4] * 3]), DATA[1], self.client.secret],
            "arg_count": 3,
        }

    async def submit(self):
        group, jobs = self.pick(self.file.groups), []
        for _ in range(self.pick([6, 3, 1])):
            job = abi.drm_accelemu_queue_submit(queue_index=self.pick([1, 0]), **self.launch())
            job.stream_addr *= bool(job.stream_size)
            job.syncs = self.sync_ops()
            if access := self.pick([1, 2, 0, 0]):
                handle = self.pick(self.file.buffers)
                job.bos = [abi.drm_accelemu_bo_access(handle=handle, flags=access)]
            jobs.append(job)
        await self.call(abi.DRM_IOCTL_ACCELEMU_GROUP_SUBMIT, group_handle=group, queue_submits=jobs)

    async def ring_doorbell(self):
        if self.pick([True, False, False]) or not self.client.user_rings:
            self.choices = itertools.chain(
                [2, 7, 0, 0, 0, 0, 0], self.choices
            )  # Long-running, USER.
            await self.create_vm()
            queue = {"group_handle": self.file.groups[-1], "queue_index": 0}
            where = await self.call(abi.DRM_IOCTL_ACCELEMU_USERQ_MAP, **queue)
            offsets = where.ring_offset, where.doorbell_offset
            pages = [(await self.sys.mmap(self.file.fd, PAGE, at)).data for at in offsets]
            self.client.user_rings.append((self.file, queue, *pages, itertools.count()))
        self.file, queue, ring, doorbell, counter = self.pick(self.client.user_rings)
        entry, number = bytes(abi.drm_accelemu_ring_entry(**self.launch())), next(counter)
        ring[number % 2 * len(entry) :][: len(entry)] = np.frombuffer(entry, np.uint8)
        doorbell.view(np.uint64)[0] = number + self.pick([-number, 9, *[1] * 8])
        signal = self.pick([0, SIGNAL])
        request = (
            abi.DRM_IOCTL_ACCELEMU_USERQ_SIGNAL if signal else abi.DRM_IOCTL_ACCELEMU_USERQ_WAIT
        )
        sync = abi.drm_accelemu_sync_op(flags=signal, handle=self.pick(self.file.syncobjs))
        await self.call(request, syncs=[sync], **queue)

    async def create_syncobj(self):
        made = await self.call(abi.DRM_IOCTL_SYNCOBJ_CREATE, flags=self.pick([0, 1, 1]))
        self.file.syncobjs.append(made.handle)

    async def gate(self):
        """Put a fence that only this client can signal in a sync object."""
        request = abi.SW_SYNC_IOC_CREATE_FENCE
        fd = (await self.call(request, self.client.sw_sync, value=self.pick([3, 2, 1]))).fence
        self.client.sync_files.append(fd)
        handle = self.pick(self.file.syncobjs)
        await self.call(abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE, handle=handle, fd=fd, flags=1)

    async def signal(self):
        kind = self.pick(["reset", "point", "vgem", "sw_sync"])
        if kind == "sw_sync":
            await self.sys.ioctl(self.client.sw_sync, abi.SW_SYNC_IOC_INC, np.uint32([1]))
        elif kind == "vgem":
            await self.call(abi.DRM_IOCTL_VGEM_FENCE_SIGNAL, fence=self.pick(self.file.fences))
        elif kind == "point":
            await self.call(abi.DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL, **self.points())
        else:
            handles = self.points()["handles"]
            await self.call(abi.DRM_IOCTL_SYNCOBJ_RESET, handles=handles, count_handles=1)

    async def wait(self):
        timeout = (self.sys.clock.now + self.pick([0, 10_000, 50]) * MS) // NS
        flags, request = self.pick([9, 4, 3, 2, 1, 0]), abi.DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT
        await self.call(request, timeout_nsec=timeout, flags=flags, **self.points())

    async def poll(self):
        client, eventfd = self.client, await self.sys.eventfd()
        client.other_fds.append(eventfd)
        handle, point = self.pick(self.file.syncobjs), self.pick([3, 0])
        if self.file.native:
            await self.call(abi.DRM_IOCTL_SYNCOBJ_EVENTFD, handle=handle, point=point, fd=eventfd)
        fd = self.pick([eventfd, self.pick(client.dma_bufs), self.pick(client.sync_files)])
        await self.sys.poll({fd: self.pick([select.POLLOUT, select.POLLIN])}, self.pick([-1, 5]))

    async def transfer(self):
        (source, target), points = [self.pick(self.file.syncobjs) for _ in "st"], [5, 3, 1, 0]
        fields = {"src_point": self.pick(points), "dst_point": self.pick(points)}
        fields |= {"src_handle": source, "dst_handle": target, "flags": self.pick([2, 0])}
        await self.call(abi.DRM_IOCTL_SYNCOBJ_TRANSFER, **fields)

    async def export(self):
        client, kind = self.client, self.pick(["syncobj", "sync file", "buffer"])
        if kind == "buffer":
            client.dma_bufs.append(await self.export_buffer())
        else:
            handle, flags = self.pick(self.file.syncobjs), int(kind == "sync file")
            made = await self.call(abi.DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, handle=handle, flags=flags)
            (client.sync_files if flags else client.syncobj_fds).append(made.fd)

    async def import_(self):
        client, request = self.client, abi.DRM_IOCTL_SYNCOBJ_FD_TO_HANDLE
        kind = self.pick(["syncobj", "sync file", "buffer"])
        if kind == "buffer":
            made = await self.call(abi.DRM_IOCTL_PRIME_FD_TO_HANDLE, fd=self.pick(client.dma_bufs))
            self.file.buffers.append(made.handle)
        elif kind == "syncobj":
            made = await self.call(request, fd=self.pick(client.syncobj_fds))
            self.file.syncobjs.append(made.handle)
        else:
            handle = self.pick(self.file.syncobjs)
            await self.call(request, handle=handle, fd=self.pick(client.sync_files), flags=1)

    async def implicit_sync(self):
        client, flags = self.client, self.pick([1, 2])
        if not self.file.native:
            handle, request = self.pick(self.file.buffers), abi.DRM_IOCTL_VGEM_FENCE_ATTACH
            made = await self.call(request, handle=handle, flags=flags - 1)
            self.file.fences.append(made.out_fence)
        dma_buf, sync_file = self.pick(client.dma_bufs), self.pick(client.sync_files)
        made = await self.call(abi.DMA_BUF_IOCTL_EXPORT_SYNC_FILE, dma_buf, flags=flags)
        merged = await self.call(abi.SYNC_IOC_MERGE, made.fd, fd2=sync_file or made.fd)
        client.sync_files += [made.fd, merged.fence]
        await self.call(abi.DMA_BUF_IOCTL_IMPORT_SYNC_FILE, dma_buf, flags=flags, fd=merged.fence)
        await self.call(abi.DMA_BUF_IOCTL_SYNC, dma_buf, flags=flags)

    async def destroy(self):
        file = self.file
        request, field, handles = self.pick(
            [
                (abi.DRM_IOCTL_SYNCOBJ_DESTROY, "handle", file.syncobjs),
                (abi.DRM_IOCTL_ACCELEMU_VM_DESTROY, "id", file.vms),
                (abi.DRM_IOCTL_ACCELEMU_GROUP_DESTROY, "group_handle", file.groups),
                (abi.DRM_IOCTL_GEM_CLOSE, "handle", file.buffers),
            ]
        )
        await self.call(request, **{field: self.pick(handles)})

    async def close(self):
        client = self.client
        kinds = [[self.file.fd], client.other_fds, client.syncobj_fds, client.sync_files]
        await self.sys.close(self.pick(self.pick([*kinds, client.dma_bufs])))

    async def inspect(self):
        fd = await self.sys.open(f"/proc/self/fdinfo/{self.file.fd}", 0)
        await self.sys.read(fd, PAGE)
        await self.sys.close(fd)
        await self.call(
            abi.DRM_IOCTL_ACCELEMU_GROUP_GET_STATE, group_handle=self.pick(self.file.groups)
        )
        await self.call(abi.DRM_IOCTL_SYNCOBJ_QUERY, **self.points())
        await self.call(abi.SYNC_IOC_FILE_INFO, self.pick(self.client.sync_files))


FOR_ANY_DEVICE = [
    *("create_buffer", "export", "import_", "implicit_sync", "map_anything", "unmap", "poll"),
    *("signal", "destroy", "close", "any_ioctl"),
]
ACTIONS = [
    *["submit"] * 7,
    *("gate", "wait", "transfer", "create_syncobj", "create_vm", "create_vm", "create_group"),
    *("bind", "bind", "ring_doorbell", "inspect", "create_buffer", *FOR_ANY_DEVICE),
]
