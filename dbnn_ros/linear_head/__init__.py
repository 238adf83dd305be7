"""The linear head on frozen features: its information, the labels that sensors give it, and learning
online.
"""
