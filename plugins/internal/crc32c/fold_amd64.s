//go:build !purego

#include "textflag.h"

// 0x96 is the truth table of a three-way XOR.
#define FOLD(offset, sum) \
	PREFETCHT0 (2048+offset)(SI)       \
	VPCLMULQDQ $0x00, Z4, sum, Z5      \
	VPCLMULQDQ $0x11, Z4, sum, sum     \
	VPTERNLOGQ $0x96, offset(SI), Z5, sum

TEXT ·fold(SB), NOSPLIT, $256-44
	MOVL            remainder+0(FP), AX
	MOVQ            blocks_base+8(FP), SI
	MOVQ            blocks_len+16(FP), CX
	MOVQ            multipliers+32(FP), BX
	VBROADCASTI32X4 (BX), Z4
	VMOVD           AX, X0
	VPXORQ          (SI), Z0, Z0
	VMOVDQU64       64(SI), Z1
	VMOVDQU64       128(SI), Z2
	VMOVDQU64       192(SI), Z3
	LEAQ            -256(SI)(CX*1), DI // the last block

block:
	ADDQ $256, SI
	FOLD(0, Z0)
	FOLD(64, Z1)
	FOLD(128, Z2)
	FOLD(192, Z3)
	CMPQ SI, DI
	JB   block

	VMOVDQU64 Z0, 0(SP)
	VMOVDQU64 Z1, 64(SP)
	VMOVDQU64 Z2, 128(SP)
	VMOVDQU64 Z3, 192(SP)
	VZEROUPPER
	XORL      AX, AX
	XORL      CX, CX

word:
	CRC32Q (SP)(CX*8), AX
	INCL   CX
	CMPL   CX, $32
	JB     word
	MOVL   AX, ret+40(FP)
	RET
